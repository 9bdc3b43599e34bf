//===- ElementwiseRules.cpp - Derivatives of elementwise ops --------------===//

#include "lib/Expand/Gradients/Pullback.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <numbers>

using namespace suffuse;
using namespace mlir::arith;
using namespace mlir::math;
using graph::GraphBuilder;

namespace {
/// A wide float, with operators for writing formulas.
struct Real {
  Real wrap(Value other) const { return {b, other}; }
  Real like(double number) const { return wrap(b.constant(number, value)); }
  template <typename OpTy>
  Real apply() const {
    return wrap(b.create<OpTy>(value));
  }
  Value compare(CmpFPredicate predicate, Real other) const {
    return b.create<CmpFOp>(predicate, value, other.value);
  }
  Real zeroWhere(Value condition) const {
    return wrap(b.create<SelectOp>(condition, like(0).value, value));
  }
  Real sign() const {
    Real one = wrap(b.create<CopySignOp>(like(1).value, value));
    return one.zeroWhere(compare(CmpFPredicate::UEQ, like(0)));
  }

  Real operator+(double other) const {
    return wrap(b.add(value, like(other).value));
  }
  Real operator*(double other) const { return *this * like(other); }
  Real operator*(Real other) const { return wrap(b.mul(value, other.value)); }
  Real operator/(Real other) const { return wrap(b.div(value, other.value)); }
  Real operator-() const { return apply<NegFOp>(); }

  GraphBuilder &b;
  Value value;
};

/// The first two operands, the result and its cotangent.
struct Point {
  Real x, other, y, g;
};

using Formula = Real (*)(const Point &);
} // namespace

template <CmpFPredicate Loses>
static Real shareAmongTies(const Point &p) {
  Value isTie = p.x.compare(CmpFPredicate::OEQ, p.other);
  Real share =
      p.g.wrap(p.g.b.create<SelectOp>(isTie, (p.g * 0.5).value, p.g.value));
  return share.zeroWhere(p.x.compare(Loses, p.other));
}

static Real ofBase(const Point &p) {
  Real lower = p.x.wrap(p.x.b.create<PowFOp>(p.x.value, (p.other + -1).value));
  Real gradient = p.g * (p.other * lower);
  return gradient.zeroWhere(p.other.compare(CmpFPredicate::OEQ, p.x.like(0)));
}

static Real ofExponent(const Point &p) {
  Real zero = p.x.like(0), slope = p.y * p.x.apply<LogOp>();
  Value isZero = p.x.compare(CmpFPredicate::OEQ, zero);
  Value isFlat =
      p.x.b.create<AndIOp>(isZero, p.other.compare(CmpFPredicate::OGE, zero));
  return p.g * slope.zeroWhere(isFlat);
}

template <CmpFPredicate Kept>
static Real unlessChosen(const Point &p) {
  Value isKept = p.x.compare(CmpFPredicate::OEQ, p.y);
  Real zero = p.g.like(0);
  return p.g.wrap(Kept == CmpFPredicate::OEQ
                      ? p.g.b.create<SelectOp>(isKept, p.g.value, zero.value)
                      : p.g.b.create<SelectOp>(isKept, zero.value, p.g.value));
}

template <Formula OfFirst>
static Real swapOperands(const Point &p) {
  return OfFirst({p.other, p.x, p.y, p.g});
}

/// For the first operands. Ties and zeros are as in PyTorch.
static std::optional<SmallVector<Formula, 2>> findFormulas(Operation *op) {
  using std::numbers::ln10, std::numbers::ln2;
  using Formulas = SmallVector<Formula, 2>;
  using P = const Point &;
  constexpr Formula ofMaximum = shareAmongTies<CmpFPredicate::OLT>;
  constexpr Formula ofMinimum = shareAmongTies<CmpFPredicate::OGT>;
  constexpr Formula ofFactor = [](P p) { return p.g * p.other; };
  if (isa<FloorOp, CeilOp, RoundEvenOp>(op))
    return Formulas();
  if (isa<MulFOp, FmaOp>(op))
    return Formulas{ofFactor, swapOperands<ofFactor>};
  if (isa<DivFOp>(op))
    return Formulas{[](P p) { return p.g / p.other; },
                    [](P p) { return -(p.g * (p.y / p.other)); }};
  if (isa<MaximumFOp>(op))
    return Formulas{ofMaximum, swapOperands<ofMaximum>};
  if (isa<MinimumFOp>(op))
    return Formulas{ofMinimum, swapOperands<ofMinimum>};
  if (isa<MaxNumFOp, MinNumFOp>(op))
    return Formulas{unlessChosen<CmpFPredicate::OEQ>,
                    unlessChosen<CmpFPredicate::UNE>};
  if (isa<PowFOp>(op))
    return Formulas{ofBase, ofExponent};

  Formula unary =
      TypeSwitch<Operation *, Formula>(op)
          .Case([](AbsFOp) { return +[](P p) { return p.g * p.x.sign(); }; })
          .Case([](CopySignOp) {
            return +[](P p) {
              Real gradient = p.g * p.x.sign();
              return gradient * p.y.sign();
            };
          })
          .Case([](SqrtOp) { return +[](P p) { return p.g / (p.y * 2); }; })
          .Case([](RsqrtOp) {
            return +[](P p) { return p.g * (p.y * p.y * p.y * -0.5); };
          })
          .Case([](ExpOp) { return +[](P p) { return p.g * p.y; }; })
          .Case([](Exp2Op) { return +[](P p) { return p.g * p.y * ln2; }; })
          .Case([](ExpM1Op) { return +[](P p) { return p.g * (p.y + 1); }; })
          .Case([](LogOp) { return +[](P p) { return p.g / p.x; }; })
          .Case([](Log2Op) { return +[](P p) { return p.g / (p.x * ln2); }; })
          .Case([](Log10Op) { return +[](P p) { return p.g / (p.x * ln10); }; })
          .Case([](Log1pOp) { return +[](P p) { return p.g / (p.x + 1); }; })
          .Case([](TanhOp) {
            return +[](P p) { return p.g * (-(p.y * p.y) + 1); };
          })
          .Case([](ErfOp) {
            return +[](P p) {
              Real bell = (-(p.x * p.x)).apply<ExpOp>();
              return p.g * (bell * (2 * std::numbers::inv_sqrtpi));
            };
          })
          .Case([](SinOp) {
            return +[](P p) { return p.g * p.x.apply<CosOp>(); };
          })
          .Case([](CosOp) {
            return +[](P p) { return p.g * -p.x.apply<SinOp>(); };
          })
          .Case(
              [](TanOp) { return +[](P p) { return p.g * (p.y * p.y + 1); }; })
          .Default(Formula());
  return unary ? std::optional(Formulas{unary}) : std::nullopt;
}

/// These pass the cotangent on in whatever type it has.
static bool pullBackLinear(Operation *op, Pullback &back) {
  GraphBuilder &b = back.b;
  Value g = back.cotangent;
  if (auto select = dyn_cast<SelectOp>(op)) {
    Value zero = b.constant(0, g), condition = select.getCondition();
    back.give(select.getTrueValue(),
              [&] { return b.create<SelectOp>(condition, g, zero); });
    back.give(select.getFalseValue(),
              [&] { return b.create<SelectOp>(condition, zero, g); });
    return true;
  }
  if (!isa<AddFOp, SubFOp, NegFOp, ExtFOp, TruncFOp>(op))
    return false;
  for (OpOperand &use : op->getOpOperands())
    back.give(use.get(), [&]() -> Value {
      bool isNegated =
          isa<NegFOp>(op) || (isa<SubFOp>(op) && use.getOperandNumber() == 1);
      return isNegated ? b.create<NegFOp>(g) : g;
    });
  return true;
}

bool suffuse::pullBackElementwise(Operation *op, Pullback &back) {
  if (pullBackLinear(op, back))
    return true;
  std::optional<SmallVector<Formula, 2>> formulas = findFormulas(op);
  if (!formulas)
    return false;
  GraphBuilder &b = back.b;
  Value result = op->getResult(0);
  auto widen = [&](Value value) { return Real{b, b.widen(value)}; };
  Point point{widen(op->getOperand(0)),
              widen(op->getOperand(op->getNumOperands() > 1)),
              widen(result),
              {b, back.getWide(result)}};
  for (auto [operand, formula] : llvm::zip(op->getOperands(), *formulas))
    back.give(operand, [&] { return formula(point).value; });
  if (auto fma = dyn_cast<FmaOp>(op))
    back.give(fma.getC(), [&] { return back.cotangent; });
  return true;
}
