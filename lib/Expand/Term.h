//===- Term.h - Formulas in the notation of mathematics -------------------===//

#ifndef SUFFUSE_LIB_EXPAND_TERM_H
#define SUFFUSE_LIB_EXPAND_TERM_H

#include "dialects/Graph/Builder.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace suffuse {

/// A float or a condition: a tensor, or a scalar of a table. Its operators
/// create ops. A plain number takes the type of what it meets, so each
/// operation needs one operand that is more than that.
class Term {
public:
  Term(graph::GraphBuilder &b, Value value) : b(&b), value(value) {}
  Term(double number = 0) : number(number) {}

  /// Assumes that this is more than a plain number.
  Value get() const { return value; }
  /// With the type of `like`, if this is a plain number.
  Term as(Term like) const {
    return value ? *this : Term(*like.b, like.b->constant(number, like.value));
  }

  friend Term operator+(Term x, Term y) { return apply<arith::AddFOp>(x, y); }
  friend Term operator-(Term x, Term y) { return apply<arith::SubFOp>(x, y); }
  friend Term operator*(Term x, Term y) { return apply<arith::MulFOp>(x, y); }
  friend Term operator/(Term x, Term y) { return apply<arith::DivFOp>(x, y); }
  friend Term operator-(Term x) { return apply<arith::NegFOp>(x); }
  friend Term min(Term x, Term y) { return apply<arith::MinNumFOp>(x, y); }
  friend Term max(Term x, Term y) { return apply<arith::MaxNumFOp>(x, y); }
  friend Term pow(Term x, Term y) { return apply<math::PowFOp>(x, y); }
  friend Term abs(Term x) { return apply<math::AbsFOp>(x); }
  friend Term sqrt(Term x) { return apply<math::SqrtOp>(x); }
  friend Term exp(Term x) { return apply<math::ExpOp>(x); }
  friend Term expm1(Term x) { return apply<math::ExpM1Op>(x); }
  friend Term log(Term x) { return apply<math::LogOp>(x); }
  friend Term floor(Term x) { return apply<math::FloorOp>(x); }
  friend Term roundEven(Term x) { return apply<math::RoundEvenOp>(x); }
  friend Term square(Term x) { return x * x; }
  /// A NaN gives `low`.
  friend Term clamp(Term x, Term low, Term high) {
    return min(max(x, low), high);
  }

  using Predicate = arith::CmpFPredicate;
  friend Term operator<(Term x, Term y) { return is(x, Predicate::OLT, y); }
  friend Term operator<=(Term x, Term y) { return is(x, Predicate::OLE, y); }
  friend Term operator>(Term x, Term y) { return y < x; }
  friend Term operator>=(Term x, Term y) { return y <= x; }
  friend Term equal(Term x, Term y) { return is(x, Predicate::OEQ, y); }
  friend Term unequal(Term x, Term y) { return is(x, Predicate::UNE, y); }
  friend Term operator&(Term x, Term y) { return apply<arith::AndIOp>(x, y); }
  friend Term operator|(Term x, Term y) { return apply<arith::OrIOp>(x, y); }

  friend Term select(Term condition, Term x, Term y) {
    graph::GraphBuilder &b = *condition.b;
    return {b, b.create<arith::SelectOp>(condition.value, x.as(y).value,
                                         y.as(x).value)};
  }

private:
  template <typename OpTy>
  static Term apply(Term x) {
    return {*x.b, x.b->create<OpTy>(x.value)};
  }

  template <typename OpTy, typename... Attributes>
  static Term apply(Term x, Term y, Attributes... attributes) {
    x = x.as(y);
    return {*x.b, x.b->create<OpTy>(attributes..., x.value, y.as(x).value)};
  }

  static Term is(Term x, Predicate predicate, Term y) {
    return apply<arith::CmpFOp>(x, y, predicate);
  }

  graph::GraphBuilder *b = nullptr;
  Value value;
  double number = 0;
};

/// Point `index` of `count` evenly spaced ones, of which a single one is
/// `first`. The order of operations is NumPy's, and decides ties in rounding.
inline Term linspace(Term first, Term last, Term count, Term index) {
  Term intervals = max(count - 1, 1);
  Term point = index * ((last - first.as(count)) / intervals) + first;
  return select(index >= intervals, last, point);
}

} // namespace suffuse

#endif // SUFFUSE_LIB_EXPAND_TERM_H
