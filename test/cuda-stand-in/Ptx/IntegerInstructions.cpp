//===- IntegerInstructions.cpp - Integers, bits and moves -----------------===//

#include "test/cuda-stand-in/Ptx/InstructionTable.h"
#include "test/cuda-stand-in/Ptx/Warp.h"

namespace suffuse::standin {
namespace {

/// An operand's value, extended to 64 bits as its type says.
using Word = uint64_t;

template <typename... Args>
constexpr size_t countSources(Word (*)(Type, Args...)) {
  return sizeof...(Args);
}

/// Applies `Function`, which gets the first source's type and every source's
/// value, to each element of each lane.
template <auto Function>
void apply(Warp &warp, const Instruction &instruction, LaneMask mask) {
  const Operand &result = instruction.operands[0];
  const Operand *sources = &instruction.operands[1];
  Type type = sources[0].type;
  auto compute = [&]<size_t... I>(unsigned element, std::index_sequence<I...>) {
    std::array readers = {ElementReader(sources[I].type, element)...};
    std::array inputs = {warp[sources[I]].data()...};
    ElementReader narrow(result.type);
    Lanes<Word> values;
    for (unsigned lane = 0; lane < warpSize; ++lane)
      values[lane] = narrow(Function(type, readers[I](inputs[I][lane])...));
    return values;
  };
  Lanes<Word> values;
  for (unsigned element = result.type.elements; element-- > 0;) {
    Lanes<Word> part =
        compute(element, std::make_index_sequence<countSources(Function)>());
    if (result.type.elements == 1)
      return warp.write(result, part, mask);
    for (unsigned lane = 0; lane < warpSize; ++lane)
      values[lane] = element ? part[lane] << type.bits
                             : values[lane] | (part[lane] & type.getMask());
  }
  warp.write(result, values, mask);
}

int64_t asSigned(Word a) { return static_cast<int64_t>(a); }

bool isLess(Type type, Word a, Word b) {
  Word flip = type.isSigned() ? 0 : Word{1} << 63;
  return asSigned(a ^ flip) < asSigned(b ^ flip);
}

Word getLowBits(Word count) {
  return count >= 64 ? ~Word{0} : (Word{1} << count) - 1;
}

Word copy(Type, Word a) { return a; }
Word select(Type, Word a, Word b, Word chooseA) { return chooseA ? a : b; }
Word add(Type, Word a, Word b) { return a + b; }
Word subtract(Type, Word a, Word b) { return a - b; }
Word negate(Type, Word a) { return -a; }
Word absolute(Type, Word a) { return asSigned(a) < 0 ? -a : a; }
Word minimum(Type type, Word a, Word b) { return isLess(type, a, b) ? a : b; }
Word maximum(Type type, Word a, Word b) { return isLess(type, a, b) ? b : a; }
template <auto extremum>
Word rectified(Type type, Word a, Word b) {
  return maximum(type, extremum(type, a, b), 0);
}
Word multiply(Type, Word a, Word b) { return a * b; }
Word multiplyAdd(Type, Word a, Word b, Word c) { return a * b + c; }

Word multiplyHigh(Type type, Word a, Word b) {
  if (type.bits < 64)
    return a * b >> type.bits;
  if (type.isSigned())
    return __int128_t{asSigned(a)} * asSigned(b) >> 64;
  return __uint128_t{a} * b >> 64;
}

Word multiplyHighAdd(Type type, Word a, Word b, Word c) {
  return multiplyHigh(type, a, b) + c;
}

/// Division by zero does not trap, and its result is unspecified.
Word divide(Type type, Word a, Word b) {
  if (b == 0)
    return ~Word{0};
  if (!type.isSigned())
    return a / b;
  return asSigned(b) == -1 ? -a : asSigned(a) / asSigned(b);
}

Word remainder(Type type, Word a, Word b) { return a - divide(type, a, b) * b; }

Word saturateToS32(Word a) {
  return std::clamp<int64_t>(asSigned(a), INT32_MIN, INT32_MAX);
}
Word addSaturating(Type, Word a, Word b) { return saturateToS32(a + b); }
Word subtractSaturating(Type, Word a, Word b) { return saturateToS32(a - b); }

Word bitAnd(Type, Word a, Word b) { return a & b; }
Word bitOr(Type, Word a, Word b) { return a | b; }
Word bitXor(Type, Word a, Word b) { return a ^ b; }
Word bitNot(Type, Word a) { return ~a; }
Word isZero(Type, Word a) { return a == 0; }

Word lookUpTruthTable(Type, Word a, Word b, Word c, Word table) {
  Word result = 0;
  for (unsigned row = 0; row < 8; ++row)
    result |= -(table >> row & 1) & (row & 4 ? a : ~a) & (row & 2 ? b : ~b) &
              (row & 1 ? c : ~c);
  return result;
}

Word shiftLeft(Type, Word a, Word count) { return count < 64 ? a << count : 0; }

Word shiftRight(Type type, Word a, Word count) {
  Word fill = type.isSigned() && asSigned(a) < 0 ? ~Word{0} : 0;
  return count < 64 ? ((a ^ fill) >> count) ^ fill : fill;
}

template <bool IsLeft, bool Clamps>
Word funnelShift(Type, Word low, Word high, Word count) {
  count = Clamps ? std::min<Word>(count, 32) : count % 32;
  return (high << 32 | low) >> (IsLeft ? 32 - count : count);
}

Word countOnes(Type, Word a) { return std::popcount(a); }
Word countLeadingZeros(Type type, Word a) {
  return type.bits - std::bit_width(a);
}

Word findHighestBit(Type type, Word a) {
  return std::bit_width(type.isSigned() && asSigned(a) < 0 ? ~a : a) - Word{1};
}

Word findShiftAmount(Type type, Word a) {
  Word position = findHighestBit(type, a);
  return position == ~Word{0} ? position : type.bits - 1 - position;
}

Word reverseBits(Type type, Word a) {
  Word result = 0;
  for (unsigned bit = 0; bit < type.bits; ++bit)
    result = result << 1 | (a >> bit & 1);
  return result;
}

Word extractField(Type type, Word a, Word position, Word length) {
  length &= 0xff;
  Word field = shiftRight(type, a, position & 0xff) & getLowBits(length);
  bool isNegative =
      type.isSigned() && length > 0 && length < 64 && field >> (length - 1);
  return isNegative ? field | ~getLowBits(length) : field;
}

Word insertField(Type type, Word field, Word base, Word position, Word length) {
  Word mask = shiftLeft(type, getLowBits(length & 0xff), position & 0xff);
  return (base & ~mask) | (shiftLeft(type, field, position & 0xff) & mask);
}

Word permuteBytes(Type, Word low, Word high, Word selectors) {
  Word result = 0;
  for (unsigned index = 0; index < 4; ++index) {
    Word selector = selectors >> 4 * index;
    Word byte = (high << 32 | low) >> 8 * (selector & 7) & 0xff;
    result |= (selector & 8 ? (byte >> 7) * 0xff : byte) << 8 * index;
  }
  return result;
}

void compare(Warp &warp, const Instruction &instruction, LaneMask mask) {
  const std::vector<Operand> &operands = instruction.operands;
  Type type = operands[1].type;
  ElementReader read(type);
  const Lanes<Word> &left = warp[operands[1]], &right = warp[operands[2]];
  Lanes<Word> results;
  for (unsigned lane = 0; lane < warpSize; ++lane) {
    Word a = read(left[lane]), b = read(right[lane]);
    Word outcome = a == b ? Equal : isLess(type, a, b) ? Less : Greater;
    results[lane] = (outcome & instruction.comparison) != 0;
  }
  warp.write(operands[0], results, mask);
}

void convertSaturating(Warp &warp, const Instruction &instruction,
                       LaneMask mask) {
  Type to = instruction.operands[0].type, from = instruction.operands[1].type;
  __int128_t highest = to.getMask() >> to.isSigned();
  __int128_t lowest = to.isSigned() ? -highest - 1 : 0;
  Lanes<Word> values = warp[instruction.operands[1]];
  for (Word &value : values) {
    value = ElementReader(from)(value);
    value = std::clamp(from.isSigned() ? __int128_t{asSigned(value)}
                                       : __int128_t{value},
                       lowest, highest);
  }
  warp.write(instruction.operands[0], values, mask);
}

void pack(Warp &warp, const Instruction &instruction, LaneMask mask) {
  Lanes<Word> values = {};
  for (size_t index = instruction.operands.size(); --index > 0;) {
    Operand part = instruction.operands[index];
    for (unsigned lane = 0; lane < warpSize; ++lane)
      values[lane] = values[lane] << part.type.bits |
                     (warp[part][lane] & part.type.getMask());
  }
  warp.write(instruction.operands[0], values, mask);
}

void unpack(Warp &warp, const Instruction &instruction, LaneMask mask) {
  Lanes<Word> whole = warp[instruction.operands.back()];
  for (size_t index = 0; index + 1 < instruction.operands.size(); ++index) {
    const Operand &part = instruction.operands[index];
    Lanes<Word> values;
    std::ranges::transform(whole, values.begin(),
                           ElementReader(part.type, index));
    warp.write(part, values, mask);
  }
}

constexpr InstructionForm forms[] = {
    {"mov.SCALAR|pred", "tt", apply<copy>},
    {"mov.BITS", "tk", pack},
    {"mov.BITS", "kt", unpack},
    {"cvt.ANYINT.ANYINT", "ts", apply<copy>},
    {"cvt.sat.ANYINT.ANYINT", "ts", convertSaturating},
    {"selp.SCALAR", "tttp", apply<select>},
    {"setp.ORDER.INT", "ptt", compare},
    {"setp.eq|ne.BITS", "ptt", compare},
    {"setp.lo|ls|hi|hs.u16|u32|u64", "ptt", compare},

    {"add.INT|s16x2|u16x2", "ttt", apply<add>},
    {"add.sat.s32", "ttt", apply<addSaturating>},
    {"sub.INT", "ttt", apply<subtract>},
    {"sub.sat.s32", "ttt", apply<subtractSaturating>},
    {"neg.SIGNED", "tt", apply<negate>},
    {"abs.SIGNED", "tt", apply<absolute>},
    {"min.INT|s16x2|u16x2", "ttt", apply<minimum>},
    {"max.INT|s16x2|u16x2", "ttt", apply<maximum>},
    {"min.relu.s32", "ttt", apply<rectified<minimum>>},
    {"max.relu.s32", "ttt", apply<rectified<maximum>>},
    {"mul.lo.INT", "ttt", apply<multiply>},
    {"mul.hi.INT", "ttt", apply<multiplyHigh>},
    {"mul.wide.u16|u32|s16|s32", "wtt", apply<multiply>},
    {"mad.lo.INT", "tttt", apply<multiplyAdd>},
    {"mad.hi.INT", "tttt", apply<multiplyHighAdd>},
    {"mad.wide.u16|u32|s16|s32", "wttw", apply<multiplyAdd>},
    {"div.INT", "ttt", apply<divide>},
    {"rem.INT", "ttt", apply<remainder>},

    {"and.BITS|pred", "ttt", apply<bitAnd>},
    {"or.BITS|pred", "ttt", apply<bitOr>},
    {"xor.BITS|pred", "ttt", apply<bitXor>},
    {"not.BITS|pred", "tt", apply<bitNot>},
    {"cnot.BITS", "tt", apply<isZero>},
    {"lop3.b32", "ttttu", apply<lookUpTruthTable>},
    {"shl.BITS", "ttu", apply<shiftLeft>},
    {"shr.BITS|INT", "ttu", apply<shiftRight>},
    {"shf.l.wrap.b32", "tttu", apply<funnelShift<true, false>>},
    {"shf.l.clamp.b32", "tttu", apply<funnelShift<true, true>>},
    {"shf.r.wrap.b32", "tttu", apply<funnelShift<false, false>>},
    {"shf.r.clamp.b32", "tttu", apply<funnelShift<false, true>>},
    {"popc.b32|b64", "ut", apply<countOnes>},
    {"clz.b32|b64", "ut", apply<countLeadingZeros>},
    {"bfind.u32|u64|s32|s64", "ut", apply<findHighestBit>},
    {"bfind.shiftamt.u32|u64|s32|s64", "ut", apply<findShiftAmount>},
    {"brev.b32|b64", "tt", apply<reverseBits>},
    {"bfe.u32|u64|s32|s64", "ttuu", apply<extractField>},
    {"bfi.b32|b64", "tttuu", apply<insertField>},
    {"prmt.b32", "tttt", apply<permuteBytes>},
};

} // namespace

std::span<const InstructionForm> getIntegerForms() { return forms; }

} // namespace suffuse::standin
