//===- ExprEmitter.cpp - Loops and memory for kernels written as formulas -===//

#include "lib/Emit/ExprEmitter.h"
#include "lib/Emit/LaneEmitter.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace suffuse;
using formula::Expr;

Expr ExprEmitter::spread(Expr value, Expr other) {
  auto type = dyn_cast<VectorType>(other.getValue().getType());
  if (!type || isa<VectorType>(value.getValue().getType()))
    return value;
  Location loc = value.getValue().getLoc();
  return {value.getBuilder(), loc,
          vector::BroadcastOp::create(value.getBuilder(), loc,
                                      type.clone(value.getElementType()),
                                      value.getValue())};
}

Expr ExprEmitter::getInteger(int64_t value) {
  return wrap(arith::ConstantIntOp::create(b, value, 64));
}

Expr ExprEmitter::getReal(double value) {
  return wrap(arith::ConstantOp::create(b, b.getF32FloatAttr(value)));
}

Value ExprEmitter::toIndex(Expr integer) {
  return arith::IndexCastOp::create(b, b.getIndexType(), integer.getValue());
}

Expr ExprEmitter::takeDigit(Expr &number, int64_t base) {
  Expr digit = number.apply<arith::RemUIOp>(base);
  number = number.apply<arith::DivUIOp>(base);
  return digit;
}

Expr ExprEmitter::isLess(Expr x, const formula::Operand &y) {
  return x.compare(arith::CmpIPredicate::slt, y);
}

ExprEmitter::Exprs
ExprEmitter::emitFor(Expr begin, Expr end, int64_t step, const Exprs &carried,
                     function_ref<Exprs(Expr, Exprs)> inside) {
  auto unwrap = [](const Exprs &exprs) {
    return llvm::map_to_vector(exprs,
                               [](Expr expr) { return expr.getValue(); });
  };
  auto wrapAll = [&](ValueRange values) -> Exprs {
    return llvm::map_to_vector(values,
                               [&](Value value) { return wrap(value); });
  };
  auto emit = [&](OpBuilder &, Location, Value index, ValueRange current) {
    scf::YieldOp::create(b, unwrap(inside(wrap(index), wrapAll(current))));
  };
  return wrapAll(scf::ForOp::create(b, begin.getValue(), end.getValue(),
                                    getInteger(step).getValue(),
                                    unwrap(carried), emit)
                     .getResults());
}

void ExprEmitter::forEach(Expr end, int64_t step,
                          function_ref<void(Expr)> inside) {
  emitFor(getInteger(0), end, step, {}, [&](Expr index, const Exprs &) {
    inside(index);
    return Exprs();
  });
}

void ExprEmitter::forEachTask(function_ref<void(Expr)> inside) {
  auto getBound = [&](int64_t fromEnd) {
    return wrap(body.getArguments().end()[-fromEnd])
        .cast<arith::IndexCastOp>(b.getI64Type());
  };
  Expr begin = getBound(2);
  emitFor(begin, getBound(1), 1, {}, [&](Expr task, const Exprs &) {
    inside(task);
    return Exprs();
  });
}

void ExprEmitter::emitIf(Expr condition, function_ref<void()> then,
                         function_ref<void()> otherwise) {
  auto branch = scf::IfOp::create(b, condition.getValue(), bool(otherwise));
  OpBuilder::InsertionGuard restore(b);
  b.setInsertionPoint(branch.thenYield());
  then();
  if (otherwise) {
    b.setInsertionPoint(branch.elseYield());
    otherwise();
  }
}

Expr ExprEmitter::load(Value buffer, Expr offset) {
  auto offsets = dyn_cast<VectorType>(offset.getValue().getType());
  if (!offsets)
    return wrap(memref::LoadOp::create(b, buffer, toIndex(offset)));
  VectorType type = offsets.clone(getElementTypeOrSelf(buffer));
  Value base = toIndex(getInteger(0));
  Value all = arith::ConstantOp::create(
      b, DenseElementsAttr::get(offsets.clone(b.getI1Type()), true));
  Value zeros = arith::ConstantOp::create(b, b.getZeroAttr(type));
  return wrap(vector::GatherOp::create(b, type, buffer, base, offset.getValue(),
                                       all, zeros));
}

Value ExprEmitter::allocate(int64_t floats) {
  return memref::AllocaOp::create(b, MemRefType::get(floats, b.getF32Type()),
                                  b.getI64IntegerAttr(cacheLineBytes));
}

Expr ExprEmitter::getZeros(int64_t count) {
  return wrap(arith::ConstantOp::create(
      b, b.getZeroAttr(VectorType::get(count, b.getF32Type()))));
}

Expr ExprEmitter::read(Value buffer, Expr offset, int64_t count) {
  auto type = VectorType::get(count, getElementTypeOrSelf(buffer));
  return wrap(vector::LoadOp::create(b, type, buffer, toIndex(offset)));
}

void ExprEmitter::write(Value buffer, Expr offset, Expr vector) {
  vector::StoreOp::create(b, vector.getValue(), buffer, toIndex(offset));
}

/// Whether `count` is known to cover all `lanes`.
static bool covers(Expr count, int64_t lanes) {
  std::optional<int64_t> known = getConstantIntValue(count.getValue());
  return known && *known >= lanes;
}

Expr ExprEmitter::readFirst(Value buffer, Expr offset, int64_t lanes,
                            Expr count) {
  if (covers(count, lanes))
    return read(buffer, offset, lanes);
  Expr places = getRange(getInteger(0), lanes);
  Value exists = isLess(places, spread(count, places)).getValue();
  Value zeros = getZeros(lanes).getValue();
  return wrap(vector::MaskedLoadOp::create(b, zeros.getType(), buffer,
                                           toIndex(offset), exists, zeros));
}

void ExprEmitter::writeFirst(Value buffer, Expr offset, Expr vector,
                             Expr count) {
  int64_t lanes = cast<VectorType>(vector.getValue().getType()).getDimSize(0);
  if (covers(count, lanes))
    return write(buffer, offset, vector);
  Expr places = getRange(getInteger(0), lanes);
  Value exists = isLess(places, spread(count, places)).getValue();
  vector::MaskedStoreOp::create(b, buffer, toIndex(offset), exists,
                                vector.getValue());
}

Expr ExprEmitter::getRange(Expr first, int64_t count) {
  Expr steps = wrap(
      arith::ConstantOp::create(b, b.getI64VectorAttr(dimRange(0, count))));
  return steps + spread(first, steps);
}

/// Zips the two halves, once for each bit of an index.
ExprEmitter::Exprs ExprEmitter::transpose(Exprs square) {
  int64_t lanes = std::ssize(square);
  Dims low, high;
  for (int64_t i = 0; i < lanes; ++i) {
    low.push_back(i / 2 + i % 2 * lanes);
    high.push_back(low.back() + lanes / 2);
  }
  for (int64_t bit = 1; bit < lanes; bit *= 2) {
    Exprs zipped;
    for (int64_t i = 0; i < lanes / 2; ++i)
      for (const Dims &half : {low, high})
        zipped.push_back(wrap(vector::ShuffleOp::create(
            b, square[i].getValue(), square[i + lanes / 2].getValue(), half)));
    square = zipped;
  }
  return square;
}

void ExprEmitter::prefetch(Value buffer, Expr offset) {
  memref::PrefetchOp::create(b, buffer, toIndex(offset), /*isWrite=*/false,
                             /*localityHint=*/2, /*isDataCache=*/true);
}

ExprEmitter::Exprs
ExprEmitter::multiplyTile(const Exprs &start, Expr count,
                          function_ref<Expr(Expr)> vector,
                          function_ref<Expr(int64_t, Expr)> number) {
  return emitFor(getInteger(0), count, 1, start, [&](Expr k, Exprs totals) {
    Expr shared = vector(k);
    for (auto [i, total] : llvm::enumerate(totals))
      total = fma(shared, spread(number(i, k), shared), total);
    return totals;
  });
}
