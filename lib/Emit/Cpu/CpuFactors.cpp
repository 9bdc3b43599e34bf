//===- CpuFactors.cpp - The words that a CPU's product multiplies ---------===//

#include "lib/Emit/Cpu/CpuFactors.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <fmt/format.h>

using namespace suffuse;
using formula::Expr;

/// A dot product of bytes takes one side without sign. So each of the input's
/// is 128 too large, and sums start at -128 times those of the filter.
static constexpr int32_t signsOfBytes = std::bit_cast<int32_t>(0x80808080U);

static int64_t countLanes(Expr vector) {
  return cast<VectorType>(vector.getValue().getType()).getNumElements();
}

CpuFactors::CpuFactors(plan::MultiplyOp op, Block &body, unsigned vectorBits)
    : ExprEmitter(op.getLoc(), body), lanes(vectorBits / 32),
      factorType(op.getFactorType().value_or(nullptr)),
      factorsOfWord(
          plan::countFactorsOfWord(factorType, graph::TargetAttr::of(op))) {}

Expr CpuFactors::reinterpret(Expr vector, Type element) {
  int64_t bits = countLanes(vector) * vector.getWidth();
  return wrap(vector::BitCastOp::create(
      b, VectorType::get(bits / element.getIntOrFloatBitWidth(), element),
      vector.getValue()));
}

Expr CpuFactors::shuffle(Expr first, Expr second, int64_t begin, int64_t count,
                         int64_t step) {
  Dims mask;
  for (int64_t i = 0; i < count; ++i)
    mask.push_back(begin + i * step);
  return wrap(
      vector::ShuffleOp::create(b, first.getValue(), second.getValue(), mask));
}

Expr CpuFactors::getBits(Expr factors) {
  if (!hasIntegers())
    return (factors.asBits() >> 16).toInteger(16);
  return factorsOfWord == 4 ? factors
                            : factors.cast<arith::ExtSIOp>(b.getI16Type());
}

Expr CpuFactors::packFilter(Expr factors) {
  return factorType ? reinterpret(getBits(factors), b.getF32Type()) : factors;
}

Expr CpuFactors::packInput(Expr factors) {
  Expr words = packFilter(factors);
  return factorsOfWord == 4 ? (words.asBits() ^ signsOfBytes).asFloat() : words;
}

Expr CpuFactors::packFilterRows(ArrayRef<Expr> rows) {
  if (!factorType)
    return rows.front();
  Expr words = getBits(rows.front()).toInteger(32);
  for (int i = 1; i < factorsOfWord; ++i)
    words =
        words | (getBits(rows[i]).toInteger(32) << (i * 32 / factorsOfWord));
  return words.asFloat();
}

Expr CpuFactors::addDots(Expr sums, Expr input, Expr filter) {
  auto call = [&](StringRef name, Type element) {
    SmallVector<Value> operands = {sums.getValue(),
                                   reinterpret(input, element).getValue(),
                                   reinterpret(filter, element).getValue()};
    return wrap(LLVM::CallIntrinsicOp::create(
                    b, sums.getValue().getType(),
                    b.getStringAttr(
                        fmt::format("llvm.x86.{}.{}", name.str(), 32 * lanes)),
                    operands)
                    .getResult(0));
  };
  if (!hasIntegers())
    return call("avx512bf16.dpbf16ps", factorType);
  if (factorsOfWord == 4)
    return call("avx512.vpdpbusd", factorType);
  // LLVM makes one instruction of this.
  auto widen = [&](Expr words) {
    return reinterpret(words, b.getI16Type())
        .cast<arith::ExtSIOp>(b.getI32Type());
  };
  Expr products = widen(input);
  products = products * widen(filter);
  Expr even = shuffle(products, products, 0, lanes, 2);
  return sums + (even + shuffle(products, products, 1, lanes, 2));
}

CpuFactors::Exprs
CpuFactors::multiplyWords(const Exprs &start, Expr count,
                          function_ref<Expr(Expr)> filter,
                          function_ref<Expr(int64_t, Expr)> input) {
  if (!factorType)
    return multiplyTile(start, count, filter, input);
  auto split = [&](Expr row) {
    Exprs registers;
    for (int64_t first = 0; first < countLanes(row); first += lanes)
      registers.push_back(shuffle(row, row, first, lanes));
    return registers;
  };
  Exprs sums;
  for (Expr row : start)
    sums.append(split(row));
  sums = emitFor(getInteger(0), count, 1, sums, [&](Expr k, Exprs totals) {
    Exprs shared = split(filter(k));
    auto *total = totals.begin();
    for (int64_t row = 0; row < std::ssize(start); ++row) {
      Expr word = spread(input(row, k), shared.front());
      for (Expr words : shared) {
        *total = addDots(*total, word, words);
        ++total;
      }
    }
    return totals;
  });
  while (sums.size() > start.size()) {
    Exprs joined;
    for (size_t i = 0; i < sums.size(); i += 2)
      joined.push_back(
          shuffle(sums[i], sums[i + 1], 0, 2 * countLanes(sums[i])));
    sums = joined;
  }
  return sums;
}

Expr CpuFactors::getInitialSums(int64_t columns, Expr count,
                                function_ref<Expr(Expr)> filter) {
  Expr zeros = hasIntegers() ? getZeros(columns).asBits() : getZeros(columns);
  if (factorsOfWord < 4)
    return zeros;
  Expr excess = getInteger(signsOfBytes).toInteger(32).asFloat();
  return zeros - multiplyWords({zeros}, count, filter, [&](int64_t, Expr) {
                   return excess;
                 }).front();
}

Expr CpuFactors::finishSums(Expr sums) {
  return hasIntegers() ? sums.cast<arith::SIToFPOp>(b.getF32Type()) : sums;
}
