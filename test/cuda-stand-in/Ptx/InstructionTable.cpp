//===- InstructionTable.cpp - Matches instructions to their forms ---------===//

#include "test/cuda-stand-in/Ptx/InstructionTable.h"
#include "test/cuda-stand-in/Ptx/Lexer.h"

#include <algorithm>
#include <map>
#include <utility>

namespace suffuse::standin {
namespace {

using Words = std::vector<std::string_view>;
template <typename T>
using WordTable = std::initializer_list<std::pair<std::string_view, T>>;

const WordTable<std::string_view> wordSets = {
    {"BITS", "b16|b32|b64"},
    {"INT", "u16|u32|u64|s16|s32|s64"},
    {"SIGNED", "s16|s32|s64"},
    {"ANYINT", "INT|u8|s8"},
    {"HALF", "f16|bf16"},
    {"HALVES", "HALF|f16x2|bf16x2"},
    {"FLOAT", "HALF|f32|f64"},
    {"SCALAR", "BITS|INT|f32|f64"},
    {"STORED", "SCALAR|b8|u8|s8"},
    {"ROUND", "rn|rz|rm|rp"},
    {"INTROUND", "rni|rzi|rmi|rpi"},
    {"ORDER", "eq|ne|lt|le|gt|ge"},
    {"FLOATORDER", "ORDER|equ|neu|ltu|leu|gtu|geu|num|nan"},
    {"VECTOR", "v2|v4|v8"},
};

const WordTable<Rounding> roundings = {{"rn", Rounding::Nearest},
                                       {"rz", Rounding::Zero},
                                       {"rm", Rounding::Down},
                                       {"rp", Rounding::Up}};

const WordTable<Space> spaces = {
    {"global", Space::Global}, {"const", Space::Const},
    {"shared", Space::Shared}, {"shared::cta", Space::Shared},
    {"local", Space::Local},   {"param", Space::Param}};

const WordTable<uint8_t> comparisons = {{"eq", Equal},
                                        {"ne", Less | Greater},
                                        {"lt", Less},
                                        {"le", Less | Equal},
                                        {"gt", Greater},
                                        {"ge", Greater | Equal},
                                        {"lo", Less},
                                        {"ls", Less | Equal},
                                        {"hi", Greater},
                                        {"hs", Greater | Equal},
                                        {"equ", Equal | Unordered},
                                        {"neu", Less | Greater | Unordered},
                                        {"ltu", Less | Unordered},
                                        {"leu", Less | Equal | Unordered},
                                        {"gtu", Greater | Unordered},
                                        {"geu", Greater | Equal | Unordered},
                                        {"num", Less | Equal | Greater},
                                        {"nan", Unordered}};

const WordTable<unsigned> vectorSizes = {{"v2", 2}, {"v4", 4}, {"v8", 8}};

template <typename T>
std::optional<T> lookUp(const WordTable<T> &table, std::string_view word) {
  for (const auto &[key, value] : table)
    if (key == word)
      return value;
  return std::nullopt;
}

Words split(std::string_view text, char separator) {
  Words words;
  for (size_t begin = 0; begin <= text.size();) {
    size_t end = std::min(text.find(separator, begin), text.size());
    words.push_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return words;
}

bool isAmong(std::string_view word, std::string_view choices) {
  return std::ranges::any_of(split(choices, '|'), [&](std::string_view choice) {
    std::optional<std::string_view> set = lookUp(wordSets, choice);
    return set ? isAmong(word, *set) : choice == word;
  });
}

bool matches(std::string_view pattern, const Words &words) {
  size_t next = 0;
  for (std::string_view part : split(pattern, '.')) {
    bool isOptional = part.starts_with('[');
    if (isOptional)
      part = part.substr(1, part.size() - 2);
    if (next < words.size() && isAmong(words[next], part))
      ++next;
    else if (!isOptional)
      return false;
  }
  return next == words.size();
}

/// All that a mnemonic says by itself.
struct Mnemonic {
  std::vector<const InstructionForm *> forms;
  Instruction instruction;
  std::vector<Type> types;
  unsigned vectorSize = 1;
};

void applyModifier(Mnemonic &mnemonic, std::string_view word) {
  Instruction &instruction = mnemonic.instruction;
  if (std::optional<Type> type = parseType(word))
    mnemonic.types.push_back(*type);
  mnemonic.vectorSize = lookUp(vectorSizes, word).value_or(mnemonic.vectorSize);
  if (isAmong(word, "ROUND|INTROUND"))
    instruction.rounding = *lookUp(roundings, word.substr(0, 2));
  instruction.space = lookUp(spaces, word).value_or(instruction.space);
  instruction.comparison |= lookUp(comparisons, word).value_or(0);
  instruction.flushesSubnormals |= word == "ftz";
  instruction.saturates |= word == "sat";
  instruction.clampsNegatives |= word == "relu";
  instruction.isNonCoherent |= word == "nc";
}

const Mnemonic &decodeMnemonic(std::string_view text) {
  static auto &cache = *new std::map<std::string, Mnemonic, std::less<>>;
  if (auto found = cache.find(text); found != cache.end())
    return found->second;
  Words words = split(text, '.');
  Mnemonic mnemonic;
  for (auto forms :
       {getIntegerForms(), getFloatForms(), getMemoryForms(), getWarpForms()})
    for (const InstructionForm &form : forms)
      if (matches(form.pattern, words))
        mnemonic.forms.push_back(&form);
  if (mnemonic.forms.empty())
    rejectPtx("unknown instruction or modifier in '{}'", text);
  mnemonic.instruction.mnemonic = text;
  for (std::string_view word : std::span(words).subspan(1))
    applyModifier(mnemonic, word);
  return cache.emplace(text, std::move(mnemonic)).first->second;
}

bool hasShape(const ParsedOperand &operand, char letter, unsigned vectorSize) {
  using Shape = ParsedOperand::Shape;
  size_t size = operand.registers.size();
  switch (letter) {
  case 'a':
    return operand.shape == Shape::Address;
  case 'l':
    return operand.shape == Shape::Label;
  case 'k':
    return operand.shape == Shape::Vector && (size == 2 || size == 4);
  case '2':
  case '4':
    return operand.shape == Shape::Vector && size == letter - '0';
  case 'v':
    return operand.shape != Shape::Address && size == vectorSize;
  default:
    return operand.shape == Shape::Scalar;
  }
}

Type getOperandType(char letter, const std::vector<Type> &types, size_t count) {
  switch (letter) {
  case 'p':
    return {.bits = 1};
  case 'u':
    return {.bits = 32};
  case 'a':
    return {.bits = 64};
  case 's':
    return types.back();
  case 'w':
    return {types[0].kind, static_cast<uint8_t>(types[0].bits * 2)};
  case 'k':
    return {.bits = static_cast<uint8_t>(types[0].bits / count)};
  default:
    return types[0];
  }
}

uint32_t findSinkBytes(const ParsedOperand &vector, Type element) {
  uint64_t bytes = 0;
  for (size_t index = 0; index < vector.registers.size(); ++index)
    if (vector.registers[index] == Sink)
      bytes |= ((uint64_t{1} << element.getBytes()) - 1)
               << index * element.getBytes();
  return bytes;
}

std::optional<Instruction> bind(const Mnemonic &mnemonic,
                                const InstructionForm &form,
                                std::span<const ParsedOperand> operands) {
  Instruction instruction = mnemonic.instruction;
  instruction.handler = form.handler;
  instruction.flow = form.flow;
  std::string_view letters = form.operands;
  for (const ParsedOperand &operand : operands) {
    if (letters.empty() || !hasShape(operand, letters[0], mnemonic.vectorSize))
      return std::nullopt;
    for (uint32_t index : operand.registers)
      instruction.operands.push_back(
          {index, getOperandType(letters[0], mnemonic.types,
                                 operand.registers.size())});
    if (letters[0] == 'v')
      instruction.gapBytes = findSinkBytes(operand, mnemonic.types[0]);
    if (letters[0] == 'a')
      instruction.targetOffset =
          std::exchange(instruction.addressOffset, operand.offset);
    letters.remove_prefix(1);
    bool allowsSecondResult = letters.starts_with('|');
    letters.remove_prefix(allowsSecondResult);
    if (operand.secondResult) {
      if (!allowsSecondResult)
        return std::nullopt;
      instruction.secondResult = Operand{*operand.secondResult, {.bits = 1}};
    }
  }
  if (!letters.empty())
    return std::nullopt;
  return instruction;
}

} // namespace

std::optional<Type> parseType(std::string_view word) {
  if (word == "pred")
    return Type{.bits = 1};
  Type type;
  if (word.ends_with("x2")) {
    type.elements = 2;
    word.remove_suffix(2);
  }
  size_t digits = std::min(word.find_first_of("1368"), word.size());
  auto kind = lookUp<Type::Kind>({{"b", Type::Kind::Unsigned},
                                  {"u", Type::Kind::Unsigned},
                                  {"s", Type::Kind::Signed},
                                  {"f", Type::Kind::Float},
                                  {"bf", Type::Kind::BFloat}},
                                 word.substr(0, digits));
  auto bits = lookUp<uint8_t>({{"8", 8}, {"16", 16}, {"32", 32}, {"64", 64}},
                              word.substr(digits));
  if (!kind || !bits)
    return std::nullopt;
  return Type{*kind, *bits, type.elements};
}

Instruction decodeInstruction(std::string_view mnemonic,
                              std::span<const ParsedOperand> operands) {
  const Mnemonic &decoded = decodeMnemonic(mnemonic);
  for (const InstructionForm *form : decoded.forms)
    if (std::optional<Instruction> instruction = bind(decoded, *form, operands))
      return std::move(*instruction);
  rejectPtx("unknown form of operands for '{}'", mnemonic);
}

} // namespace suffuse::standin
