//===- Position.cpp - Index arithmetic inside kernels ---------------------===//

#include "dialects/Plan/Position.h"

#include "llvm/ADT/MapVector.h"

using namespace suffuse;
using namespace suffuse::plan;

static constexpr StringLiteral positionAttrName = "position";

AffineExpr plan::getPosition(Operation *op) {
  if (!isa<IndexOp, LoadOp, StoreOp>(op))
    return {};
  return op->getAttrOfType<AffineMapAttr>(positionAttrName)
      .getValue()
      .getResult(0);
}

BlockArgument plan::getBuffer(Operation *access) {
  auto load = dyn_cast<LoadOp>(access);
  return cast<BlockArgument>(load ? load.getBuffer()
                                  : cast<StoreOp>(access).getBuffer());
}

AffineMap plan::getPositionMap(AffineExpr position) {
  ArrayRef<AffineExpr> results = position;
  return AffineMap::inferFromExprList(results, position.getContext()).front();
}

void plan::setPosition(Operation *op, AffineExpr position) {
  op->setAttr(positionAttrName, AffineMapAttr::get(getPositionMap(position)));
}

/// The right-hand side of a product, a quotient or a remainder.
static int64_t getConstant(AffineBinaryOpExpr expr) {
  return cast<AffineConstantExpr>(expr.getRHS()).getValue();
}

std::pair<int64_t, int64_t> plan::getRange(AffineExpr position,
                                           ArrayRef<int64_t> extents) {
  if (auto constant = dyn_cast<AffineConstantExpr>(position))
    return {constant.getValue(), constant.getValue()};
  if (auto dim = dyn_cast<AffineDimExpr>(position))
    return {0, extents[dim.getPosition()] - 1};
  auto binary = cast<AffineBinaryOpExpr>(position);
  auto [low, high] = getRange(binary.getLHS(), extents);
  auto [rightLow, rightHigh] = getRange(binary.getRHS(), extents);
  switch (position.getKind()) {
  case AffineExprKind::Add:
    return {low + rightLow, high + rightHigh};
  case AffineExprKind::Mul:
    return std::minmax({low * rightLow, high * rightLow});
  case AffineExprKind::Mod:
    return {0, rightLow - 1};
  default:
    return {llvm::divideFloorSigned(low, rightLow),
            llvm::divideFloorSigned(high, rightLow)};
  }
}

std::optional<int64_t> plan::getStride(AffineExpr position, unsigned dim) {
  if (!position.isFunctionOfDim(dim))
    return 0;
  auto binary = dyn_cast<AffineBinaryOpExpr>(position);
  if (!binary)
    return 1;
  std::optional<int64_t> left = getStride(binary.getLHS(), dim);
  std::optional<int64_t> right = getStride(binary.getRHS(), dim);
  if (left && right && position.getKind() == AffineExprKind::Add)
    return *left + *right;
  if (left && position.getKind() == AffineExprKind::Mul)
    return *left * getConstant(binary);
  return std::nullopt;
}

bool plan::fitsIn32Bits(AffineExpr position, ArrayRef<int64_t> extents) {
  bool fits = true;
  position.walk([&](AffineExpr part) {
    auto [low, high] = getRange(part, extents);
    fits &= llvm::isInt<32>(low) && llvm::isInt<32>(high);
  });
  return fits;
}

int64_t plan::getDivisor(AffineExpr position, unsigned dim, int64_t step) {
  AffineExpr index = getAffineDimExpr(dim, position.getContext());
  return position.replace(index, index * step).getLargestKnownDivisor();
}

namespace {
/// A constant plus multiples of dimensions and of quotients. A remainder is
/// written through its quotient, so that the two cancel when they meet again.
struct Sum {
  int64_t constant = 0;
  llvm::SmallMapVector<AffineExpr, int64_t, 8> terms;

  void add(const Sum &other, int64_t factor) {
    constant += other.constant * factor;
    for (auto [term, coefficient] : other.terms)
      terms[term] += coefficient * factor;
  }

  /// Writes this as `divisor * whole + rest`, with all numbers in `rest` at
  /// least 0 and below `divisor`.
  std::pair<Sum, Sum> split(int64_t divisor) const {
    Sum whole{llvm::divideFloorSigned(constant, divisor)};
    Sum rest{llvm::mod(constant, divisor)};
    for (auto [term, coefficient] : terms) {
      whole.terms[term] = llvm::divideFloorSigned(coefficient, divisor);
      rest.terms[term] = llvm::mod(coefficient, divisor);
    }
    return {whole, rest};
  }
};

struct Simplifier {
  Sum flatten(AffineExpr expr) const {
    Sum sum;
    if (auto constant = dyn_cast<AffineConstantExpr>(expr))
      return {constant.getValue()};
    if (auto dim = dyn_cast<AffineDimExpr>(expr)) {
      sum.terms[expr] = extents[dim.getPosition()] > 1;
      return sum;
    }
    auto binary = cast<AffineBinaryOpExpr>(expr);
    Sum left = flatten(binary.getLHS());
    switch (expr.getKind()) {
    case AffineExprKind::Add:
      left.add(flatten(binary.getRHS()), 1);
      return left;
    case AffineExprKind::Mul:
      sum.add(left, getConstant(binary));
      return sum;
    case AffineExprKind::Mod:
      left.add(divide(left, getConstant(binary)), -getConstant(binary));
      return left;
    default:
      return divide(left, getConstant(binary));
    }
  }

  Sum divide(const Sum &sum, int64_t divisor) const {
    auto [quotient, rest] = sum.split(divisor);
    if (isBelow(rest, divisor))
      return quotient;
    // (g * a + b) / (g * c) is a / c wherever b < g.
    for (auto [term, coefficient] : rest.terms) {
      int64_t common = std::gcd(coefficient, divisor);
      if (common == 1 || common == divisor)
        continue;
      if (auto [major, minor] = rest.split(common); isBelow(minor, common)) {
        quotient.add(divide(major, divisor / common), 1);
        return quotient;
      }
    }
    quotient.terms[build(rest).floorDiv(divisor)] += 1;
    return quotient;
  }

  bool isBelow(const Sum &sum, int64_t bound) const {
    return getRange(build(sum), extents).second < bound;
  }

  /// Dimensions come first and in order, so that equal sums are one expression.
  AffineExpr build(const Sum &sum) const {
    auto terms = llvm::to_vector(sum.terms);
    auto getRank = [](AffineExpr term) {
      auto dim = dyn_cast<AffineDimExpr>(term);
      return dim ? dim.getPosition() : std::numeric_limits<unsigned>::max();
    };
    llvm::stable_sort(terms, [&](auto a, auto b) {
      return getRank(a.first) < getRank(b.first);
    });
    AffineExpr expr = getAffineConstantExpr(0, context);
    for (auto [term, coefficient] : terms)
      expr = expr + term * coefficient;
    return expr + sum.constant;
  }

  MLIRContext *context;
  ArrayRef<int64_t> extents;
};
} // namespace

AffineExpr plan::simplifyPosition(AffineExpr position,
                                  ArrayRef<int64_t> extents) {
  Simplifier simplifier{position.getContext(), extents};
  return simplifier.build(simplifier.flatten(position));
}
