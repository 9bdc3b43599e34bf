//===- Quantity.h - Formulas in the notation of mathematics ---------------===//

#ifndef SUFFUSE_LIB_EXPAND_SAMPLING_QUANTITY_H
#define SUFFUSE_LIB_EXPAND_SAMPLING_QUANTITY_H

#include "dialects/Graph/Builder.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace suffuse {

/// A float or a condition: a tensor, or a scalar of a table. Its operators
/// create ops. A plain number takes the type of what it meets, so each
/// operation needs one operand that is more than that.
class Quantity {
public:
  Quantity(graph::GraphBuilder &b, Value value) : b(&b), value(value) {}
  Quantity(double number = 0) : number(number) {}

  /// Assumes that this is more than a plain number.
  Value get() const { return value; }
  /// With the type of `like`, if this is a plain number.
  Quantity as(Quantity like) const {
    return value ? *this
                 : Quantity(*like.b, like.b->constant(number, like.value));
  }

  friend Quantity operator+(Quantity x, Quantity y) {
    return apply<arith::AddFOp>(x, y);
  }
  friend Quantity operator-(Quantity x, Quantity y) {
    return apply<arith::SubFOp>(x, y);
  }
  friend Quantity operator*(Quantity x, Quantity y) {
    return apply<arith::MulFOp>(x, y);
  }
  friend Quantity operator/(Quantity x, Quantity y) {
    return apply<arith::DivFOp>(x, y);
  }
  friend Quantity operator-(Quantity x) { return apply<arith::NegFOp>(x); }
  friend Quantity min(Quantity x, Quantity y) {
    return apply<arith::MinNumFOp>(x, y);
  }
  friend Quantity max(Quantity x, Quantity y) {
    return apply<arith::MaxNumFOp>(x, y);
  }
  friend Quantity pow(Quantity x, Quantity y) {
    return apply<math::PowFOp>(x, y);
  }
  friend Quantity abs(Quantity x) { return apply<math::AbsFOp>(x); }
  friend Quantity sqrt(Quantity x) { return apply<math::SqrtOp>(x); }
  friend Quantity exp(Quantity x) { return apply<math::ExpOp>(x); }
  friend Quantity expm1(Quantity x) { return apply<math::ExpM1Op>(x); }
  friend Quantity log(Quantity x) { return apply<math::LogOp>(x); }
  friend Quantity sin(Quantity x) { return apply<math::SinOp>(x); }
  friend Quantity cos(Quantity x) { return apply<math::CosOp>(x); }
  friend Quantity floor(Quantity x) { return apply<math::FloorOp>(x); }
  friend Quantity roundEven(Quantity x) { return apply<math::RoundEvenOp>(x); }
  friend Quantity square(Quantity x) { return x * x; }
  /// The nearest f32, of an f64 and as one.
  friend Quantity toSingle(Quantity x) {
    if (!x.value)
      return static_cast<float>(x.number);
    Value narrow = x.b->cast(x.value, x.b->builder.getF32Type());
    return {*x.b, x.b->cast(narrow, x.b->builder.getF64Type())};
  }
  /// A NaN gives `low`.
  friend Quantity clamp(Quantity x, Quantity low, Quantity high) {
    return min(max(x, low), high);
  }

  using Predicate = arith::CmpFPredicate;
  friend Quantity operator<(Quantity x, Quantity y) {
    return is(x, Predicate::OLT, y);
  }
  friend Quantity operator<=(Quantity x, Quantity y) {
    return is(x, Predicate::OLE, y);
  }
  friend Quantity operator>(Quantity x, Quantity y) { return y < x; }
  friend Quantity operator>=(Quantity x, Quantity y) { return y <= x; }
  friend Quantity equal(Quantity x, Quantity y) {
    return is(x, Predicate::OEQ, y);
  }
  friend Quantity unequal(Quantity x, Quantity y) {
    return is(x, Predicate::UNE, y);
  }
  friend Quantity operator&(Quantity x, Quantity y) {
    return apply<arith::AndIOp>(x, y);
  }
  friend Quantity operator|(Quantity x, Quantity y) {
    return apply<arith::OrIOp>(x, y);
  }

  friend Quantity select(Quantity condition, Quantity x, Quantity y) {
    graph::GraphBuilder &b = *condition.b;
    return {b, b.create<arith::SelectOp>(condition.value, x.as(y).value,
                                         y.as(x).value)};
  }

private:
  template <typename OpTy>
  static Quantity apply(Quantity x) {
    return {*x.b, x.b->create<OpTy>(x.value)};
  }

  template <typename OpTy, typename... Attributes>
  static Quantity apply(Quantity x, Quantity y, Attributes... attributes) {
    x = x.as(y);
    return {*x.b, x.b->create<OpTy>(attributes..., x.value, y.as(x).value)};
  }

  static Quantity is(Quantity x, Predicate predicate, Quantity y) {
    return apply<arith::CmpFOp>(x, y, predicate);
  }

  graph::GraphBuilder *b = nullptr;
  Value value;
  double number = 0;
};

/// Point `index` of `count` evenly spaced ones, of which a single one is
/// `first`. The order of operations is NumPy's, and decides ties in rounding.
inline Quantity linspace(Quantity first, Quantity last, Quantity count,
                         Quantity index) {
  Quantity intervals = max(count - 1, 1);
  Quantity point = index * ((last - first.as(count)) / intervals) + first;
  return select(index >= intervals, last, point);
}

} // namespace suffuse

#endif // SUFFUSE_LIB_EXPAND_SAMPLING_QUANTITY_H
