//===- ExactSum.cpp - How a sum is cut into digits ------------------------===//

#include "lib/Simplify/ExactSum.h"
#include "dialects/Plan/Plan.h"

using namespace suffuse;
using namespace suffuse::graph;

/// What `value` was widened from, if anything.
static Value findNarrow(Value value) {
  auto widened = value.getDefiningOp<arith::ExtFOp>();
  return widened ? widened.getIn() : Value();
}

/// Widening to f64 is exact, and so is the square of what was widened. So the
/// largest term can be looked for in f32.
ExactSum::ExactSum(GraphBuilder &b, ReduceOp op, bool isBinned)
    : input(op.getInput()), dims(op.getDims()) {
  auto square = input.getDefiningOp<arith::MulFOp>();
  squares = elementOf(input).isF64() && square &&
            square.getLhs() == square.getRhs() && findNarrow(square.getLhs());
  if (squares)
    input = square.getLhs();
  if (Value narrow = findNarrow(input))
    input = b.widen(narrow);

  int64_t countBits = llvm::Log2_64_Ceil(product(pick(shapeOf(input), dims)));
  width = std::min(DigitSumsOp::maxWidth, 63 - countBits);
  // The terms' errors add up as the root of their count.
  int64_t wanted =
      cast<FloatType>(elementOf(input)).getFPMantissaWidth() + countBits / 2;
  places = countParts(wanted, width) + isBinned;
}

/// A batch of one may or may not be among the summed dimensions.
bool suffuse::hasFewTerms(ReduceOp op) {
  Dims extents = pick(shapeOf(op.getInput()), op.getDims());
  llvm::erase(extents, 1);
  return extents.size() <= 1 && product(extents) <= plan::fewTerms;
}

Value suffuse::reduceProducts(GraphBuilder &b, MatmulOp op) {
  if (!elementOf(op).isF64())
    return {};
  int64_t k = rankOf(op) - 1;
  Dims shape(shapeOf(op.getLhs()));
  shape.push_back(shapeOf(op).back());
  Dims rhsDims = dimRange(0, rankOf(op.getRhs()) - 2);
  rhsDims.append({k, k + 1});
  Value lhs = b.spread(op.getLhs(), shape);
  return b.reduce(Reduction::Sum,
                  b.mul(lhs, b.broadcast(op.getRhs(), shape, rhsDims)), k);
}
