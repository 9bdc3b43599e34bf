//===- Digits.cpp - Exact sums, as integer reductions ---------------------===//
//
// A first sweep finds the largest term, which gives a power of two that scales
// all terms to integers of `width` bits. A second sums those in i64, and
// perhaps what their rounding left over, as the next digit.
//
// Where other chunks or ranks have terms too, the largest of all is not known
// yet. So the scale is one of a few that are `width` bits apart, or "binned". A
// term's digit in a place is then the same whichever place comes first. That is
// the idea of Demmel and Nguyen, "Parallel Reproducible Summation" (2015).
//
//===----------------------------------------------------------------------===//

#include "lib/Localise/Digits.h"
#include "lib/Simplify/ExactSum.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <bit>
#include <cmath>

using namespace suffuse;
using namespace suffuse::graph;

/// The place of an f64's exponent in its bits, and its bias.
static constexpr int64_t exponentUnit = int64_t{1} << 52, bias = 1023;
/// Above the ceiling of any finite term.
static constexpr int64_t highestCeiling = 2048;
/// Adding this rounds to an integer, which is then in the low bits.
static constexpr double rounder = 0x1.8p52;
/// A chunk has so many terms if whole dimensions allow, and else is cut.
static constexpr int64_t leastChunk = 256, cutChunk = 2048, mostChunk = 8192;

namespace {
struct Digits {
  /// The biased exponent, as of an f64, of the first place's upper end: twice
  /// the magnitude of each term is less than 2^(ceiling - 1022). Binned sums
  /// keep the number of that place instead.
  Value ceiling;
  /// Positive where a term is that infinity, or NaN.
  Value plus, minus;
  SmallVector<Value> sums;
};

class DigitBuilder {
public:
  explicit DigitBuilder(GraphBuilder &b)
      : b(b), i64(b.builder.getI64Type()), f64(b.builder.getF64Type()) {}

  Value stack(const Digits &digits) {
    SmallVector<Value> entries = {digits.ceiling, digits.plus, digits.minus};
    entries.append(digits.sums);
    return b.stack(entries);
  }

  Digits unstack(Value stacked) {
    auto take = [&](int64_t i) {
      return b.take(stacked, rankOf(stacked) - 1, i);
    };
    Digits digits{take(0), take(1), take(2)};
    for (int64_t i = DigitSumsOp::headerSize; i < shapeOf(stacked).back(); ++i)
      digits.sums.push_back(take(i));
    return digits;
  }

  /// Each chunk is read from memory for its largest term, and from cache for
  /// its digits.
  Digits sumInChunks(DigitSumsOp op) {
    Value x = op.getInput();
    Dims rest(op.getDims()), chunk;
    int64_t terms = 1;
    while (!rest.empty() && terms * shapeOf(x)[rest.back()] <= mostChunk) {
      terms *= shapeOf(x)[rest.back()];
      chunk.insert(chunk.begin(), rest.pop_back_val());
    }
    if (!rest.empty() && terms < leastChunk) {
      x = cut(x, rest.back(), cutChunk / terms);
      for (int64_t &dim : chunk)
        ++dim;
      chunk.insert(chunk.begin(), rest.back() + 1);
    }
    Digits digits = sum(x, chunk, op.getSquares(), op.getWidth(),
                        shapeOf(op).back() - DigitSumsOp::headerSize,
                        /*isBinned=*/true);
    return rest.empty() ? digits : merge(digits, rest);
  }

  Digits sum(Value x, ArrayRef<int64_t> dims, bool squares, int64_t width,
             int64_t places, bool isBinned) {
    Digits digits = findCeiling(x, dims, squares, width);
    Value ceiling = digits.ceiling;
    if (isBinned) {
      Value fromTop =
          apply<arith::DivSIOp>(from(highestCeiling, ceiling), width);
      digits.ceiling = from(getHighestPlace(width), fromTop);
      ceiling = getCeiling(digits.ceiling, width);
    }
    Value scale = getPowerOfTwo(from(2 * bias - 1 + width, ceiling));
    scale = b.broadcast(scale, shapeOf(x), otherDims(rankOf(x), dims));
    Value rest = b.cast(x, f64);
    if (squares)
      rest = b.mul(rest, rest);

    Value offset = b.constant(rounder, rest);
    uint64_t offsets =
        std::bit_cast<uint64_t>(rounder) * product(pick(shapeOf(x), dims));
    for (int64_t place = 0; place < places; ++place) {
      Value rounded = b.create<math::FmaOp>(rest, scale, offset);
      Value total = b.reduce(Reduction::Sum, bitcast(rounded, i64), dims);
      digits.sums.push_back(
          apply<arith::SubIOp>(total, static_cast<int64_t>(offsets)));
      rest = b.create<math::FmaOp>(rest, scale, b.sub(offset, rounded));
      scale = b.constant(std::ldexp(1, static_cast<int>(width)), rest);
    }
    return digits;
  }

  /// Terms whose first place is lower move down, and lose what then lies below
  /// the last place. So each keeps the digits that it has among all terms.
  Digits merge(const Digits &terms, ArrayRef<int64_t> dims) {
    Digits all{b.reduce(Reduction::Max, terms.ceiling, dims),
               b.reduce(Reduction::Max, terms.plus, dims),
               b.reduce(Reduction::Max, terms.minus, dims)};
    Value distance = b.create<arith::SubIOp>(
        b.broadcast(all.ceiling, shapeOf(terms.ceiling),
                    otherDims(rankOf(terms.ceiling), dims)),
        terms.ceiling);
    for (int64_t place = 0; place < std::ssize(terms.sums); ++place) {
      Value moved = b.constant(0, distance);
      for (int64_t own = 0; own <= place; ++own)
        moved = b.create<arith::SelectOp>(
            compare(arith::CmpIPredicate::eq, distance, place - own),
            terms.sums[own], moved);
      all.sums.push_back(b.reduce(Reduction::Sum, moved, dims));
    }
    return all;
  }

  Value getCeiling(Value place, int64_t width) {
    return apply<arith::AddIOp>(apply<arith::MulIOp>(place, width),
                                highestCeiling -
                                    width * getHighestPlace(width));
  }

  /// In f64.
  Value getNumber(const Digits &digits, int64_t width) {
    Value total = b.cast(digits.sums.back(), f64);
    for (Value sum : llvm::reverse(ArrayRef(digits.sums).drop_back()))
      total = b.create<math::FmaOp>(
          total, b.constant(std::ldexp(1, -static_cast<int>(width)), total),
          b.cast(sum, f64));
    total = b.mul(
        total, getPowerOfTwo(apply<arith::AddIOp>(digits.ceiling, 1 - width)));

    auto isSet = [&](Value flag) {
      return compare(arith::CmpIPredicate::sgt, flag, 0);
    };
    auto choose = [&](Value flag, Value then, Value otherwise) -> Value {
      return b.create<arith::SelectOp>(isSet(flag), then, otherwise);
    };
    Value infinity = b.constant(INFINITY, total);
    return choose(digits.minus,
                  choose(digits.plus, b.constant(NAN, total),
                         b.constant(-INFINITY, total)),
                  choose(digits.plus, infinity, total));
  }

private:
  /// The lowest place has a ceiling of at least `width`, as all sums have, so
  /// that its scale is an f64.
  static int64_t getHighestPlace(int64_t width) {
    return highestCeiling / width - 1;
  }

  Value getInteger(int64_t number, Value like) {
    return b.splat(b.builder.getIntegerAttr(elementOf(like), number),
                   shapeOf(like));
  }
  template <typename OpTy>
  Value apply(Value value, int64_t number) {
    return b.create<OpTy>(value, getInteger(number, value));
  }
  Value from(int64_t number, Value value) {
    return b.create<arith::SubIOp>(getInteger(number, value), value);
  }
  Value compare(arith::CmpIPredicate predicate, Value value, int64_t number) {
    return b.create<arith::CmpIOp>(predicate, value, getInteger(number, value));
  }
  Value bitcast(Value value, Type element) {
    return b.create<arith::BitcastOp>(typeOf(value).clone(element), value);
  }
  Value getPowerOfTwo(Value biased) {
    return bitcast(apply<arith::MulIOp>(biased, exponentUnit), f64);
  }

  /// Makes `dim` two dimensions, the second at most `limit` long.
  Value cut(Value x, int64_t dim, int64_t limit) {
    Dims shape(shapeOf(x));
    int64_t extent = shape[dim], length = limit;
    while (length > limit / 8 && extent % length != 0)
      --length;
    if (extent % length != 0)
      length = countParts(extent, countParts(extent, limit));
    shape[dim] = countParts(extent, length);
    shape.insert(shape.begin() + dim + 1, length);
    return b.reshape(b.pad(x, dim, 0, shape[dim] * length - extent), shape);
  }

  /// As integers, magnitudes keep their order, NaN is the largest, and a
  /// maximum is one instruction.
  Digits findCeiling(Value x, ArrayRef<int64_t> dims, bool squares,
                     int64_t width) {
    auto type = cast<FloatType>(elementOf(x));
    Value bits = bitcast(x, b.builder.getIntegerType(type.getWidth()));
    auto findLargest = [&](Value signedBits) {
      return apply<arith::MaxSIOp>(b.reduce(Reduction::Max, signedBits, dims),
                                   0);
    };
    Value positive = findLargest(bits);
    Value negative =
        findLargest(apply<arith::XOrIOp>(bits, llvm::minIntN(type.getWidth())));
    Value largest = b.cast(
        bitcast(b.create<arith::MaxSIOp>(positive, negative), type), f64);
    if (squares)
      largest = b.mul(largest, largest);
    Value exponent = apply<arith::DivSIOp>(
        apply<arith::AndIOp>(bitcast(largest, i64), llvm::maxIntN(64)),
        exponentUnit);

    Value isNan =
        b.create<arith::CmpFOp>(arith::CmpFPredicate::UNO, largest, largest);
    auto toFlag = [&](Value condition) -> Value {
      return b.create<arith::ExtUIOp>(typeOf(condition).clone(i64), condition);
    };
    auto flagInfinity = [&](Value magnitude) {
      return toFlag(b.create<arith::OrIOp>(
          isNan, b.create<arith::CmpFOp>(arith::CmpFPredicate::OEQ, magnitude,
                                         b.constant(INFINITY, magnitude))));
    };
    Value ceiling =
        apply<arith::MaxSIOp>(apply<arith::AddIOp>(exponent, 1), width);
    if (squares)
      return {ceiling, flagInfinity(largest), toFlag(isNan)};
    Value plus = flagInfinity(bitcast(positive, type));
    return {ceiling, plus, flagInfinity(bitcast(negative, type))};
  }

  GraphBuilder &b;
  Type i64, f64;
};

/// Keeps the entries of each stack at hand, so that a row's sum can share a
/// kernel with what reads it.
class DigitSpeller {
public:
  Value spellOut(GraphBuilder &b, DigitSumsOp op) {
    return stack(b, DigitBuilder(b).sumInChunks(op));
  }

  Value spellOut(GraphBuilder &b, ReduceOp op) {
    if (op.getKind() != Reduction::Digits)
      return {};
    return stack(
        b, DigitBuilder(b).merge(unstack(b, op.getInput()), op.getDims()));
  }

  Value spellOut(GraphBuilder &b, FromDigitsOp op) {
    DigitBuilder builder(b);
    Digits digits = unstack(b, op.getInput());
    digits.ceiling = builder.getCeiling(digits.ceiling, op.getWidth());
    return builder.getNumber(digits, op.getWidth());
  }

private:
  Value stack(GraphBuilder &b, const Digits &digits) {
    Value stacked = DigitBuilder(b).stack(digits);
    known[stacked] = digits;
    return stacked;
  }

  Digits unstack(GraphBuilder &b, Value stacked) {
    auto found = known.find(stacked);
    return found == known.end() ? DigitBuilder(b).unstack(stacked)
                                : found->second;
  }

  DenseMap<Value, Digits> known;
};
} // namespace

void suffuse::spellOutDigits(Operation *root) {
  DigitSpeller speller;
  replaceEach<DigitSumsOp, ReduceOp, FromDigitsOp>(
      root, [&](GraphBuilder &b, auto op) { return speller.spellOut(b, op); });
}

Value suffuse::sumWholeRows(GraphBuilder &b, ReduceOp op) {
  if (!roundsSums(op) || hasFewTerms(op))
    return {};
  ExactSum sum(b, op, /*isBinned=*/false);
  DigitBuilder builder(b);
  return builder.getNumber(builder.sum(sum.input, sum.dims, sum.squares,
                                       sum.width, sum.places,
                                       /*isBinned=*/false),
                           sum.width);
}
