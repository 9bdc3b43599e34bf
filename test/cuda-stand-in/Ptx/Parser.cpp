//===- Parser.cpp - Reads a PTX module ------------------------------------===//

#include "test/cuda-stand-in/Ptx/Parser.h"
#include "test/cuda-stand-in/Ptx/InstructionTable.h"
#include "test/cuda-stand-in/Ptx/Lexer.h"
#include "test/cuda-stand-in/Ptx/Reconvergence.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <utility>

namespace suffuse::standin {
namespace {

struct Declaration {
  std::string name;
  uint32_t alignment = 0;
  uint64_t size = 0;
  std::vector<uint8_t> initialBytes;
};

/// What a name stands for: a register, or a shared variable that the current
/// kernel has not used yet, or an address.
struct Symbol {
  std::optional<uint32_t> index;
  std::optional<Declaration> shared;
  uint64_t address = 0;
};

using Scope = std::map<std::string, Symbol, std::less<>>;

Scope getSpecialRegisters() {
  Scope scope = {
      {"%laneid", {LaneId}}, {"_", {Sink}}, {"WARP_SZ", {.address = warpSize}}};
  for (auto [name, first] : {std::pair{"tid", ThreadId},
                             {"ntid", BlockSize},
                             {"ctaid", BlockId},
                             {"nctaid", GridSize}})
    for (uint32_t axis = 0; axis < 3; ++axis)
      scope[fmt::format("%{}.{}", name, "xyz"[axis])] = {first + axis};
  return scope;
}

uint32_t addVariable(std::vector<Variable> &variables,
                     const Declaration &declaration) {
  if (declaration.size + declaration.alignment >= 1 << Variable::windowBits)
    rejectPtx("{} is too large, at {} bytes", declaration.name,
              declaration.size);
  uint32_t address =
      ((variables.size() + 1) << Variable::windowBits) + declaration.alignment;
  variables.push_back(
      {declaration.name, address, static_cast<uint32_t>(declaration.size)});
  return address;
}

Type parseTypeDirective(Lexer &lexer) {
  std::string_view word = lexer.take();
  std::optional<Type> type = parseType(word.substr(1));
  if (!type)
    rejectPtx("unknown type '{}'", word);
  return *type;
}

/// Reads what follows the state space.
Declaration parseDeclaration(Lexer &lexer) {
  Declaration declaration;
  if (lexer.takeIf(".align"))
    declaration.alignment = lexer.takeNumber();
  unsigned elementBytes = parseTypeDirective(lexer).getBytes();
  declaration.alignment = std::max(declaration.alignment, elementBytes);
  if (lexer.takeIf(".ptr")) {
    lexer.takeIf(".global");
    if (lexer.takeIf(".align"))
      lexer.takeNumber();
  }
  declaration.name = lexer.take();
  declaration.size = elementBytes;
  while (lexer.takeIf("[")) {
    declaration.size *= lexer.isAtNumber() ? lexer.takeNumber() : 0;
    lexer.expect("]");
  }
  if (lexer.takeIf("=")) {
    bool isList = lexer.takeIf("{");
    do {
      uint64_t value = lexer.takeNumber();
      for (unsigned byte = 0; byte < elementBytes; ++byte)
        declaration.initialBytes.push_back(value >> 8 * byte);
    } while (lexer.takeIf(","));
    if (isList)
      lexer.expect("}");
  }
  return declaration;
}

/// LLVM widens a masked load to its whole aligned vector, and for ld.global.nc
/// writes no pragma. So an element that nothing reads is a gap too, provided
/// that another element shows the vector to lie in an allocation.
void markUnreadElements(Kernel &kernel) {
  std::vector<unsigned> mentions(kernel.registerCount);
  for (const Instruction &instruction : kernel.instructions)
    for (const Operand &operand : instruction.operands)
      ++mentions[operand.index];
  auto isRead = [&](const Operand &element) {
    return element.index != Sink && mentions[element.index] > 1;
  };
  for (Instruction &load : kernel.instructions) {
    if (!load.isNonCoherent)
      continue;
    std::span elements(load.operands.begin(), load.operands.end() - 1);
    if (std::ranges::none_of(elements, isRead))
      continue;
    unsigned bytes = elements.front().type.getBytes();
    for (size_t i = 0; i < elements.size(); ++i)
      if (!isRead(elements[i]))
        load.gapBytes |= ((uint64_t{1} << bytes) - 1) << i * bytes;
  }
}

class KernelParser {
public:
  KernelParser(Lexer &lexer, const Scope &moduleScope)
      : lexer(lexer), scopes{moduleScope, {}} {}

  Kernel parse() {
    kernel.name = lexer.take();
    parseParameters();
    while (!lexer.takeIf("{"))
      parseTuningDirective();
    parseBlock();
    // Running off the end returns.
    kernel.instructions.push_back(decodeInstruction("ret", {}));
    resolveBranches();
    rankInstructions(kernel.instructions);
    markUnreadElements(kernel);
    return std::move(kernel);
  }

private:
  void parseParameters() {
    if (!lexer.takeIf("(") || lexer.takeIf(")"))
      return;
    do {
      lexer.expect(".param");
      declare(kernel.parameters);
    } while (lexer.takeIf(","));
    lexer.expect(")");
  }

  void declare(std::vector<Variable> &variables) {
    Declaration declaration = parseDeclaration(lexer);
    scopes.back()[declaration.name] = {.address =
                                           addVariable(variables, declaration)};
  }

  Dim3 parseSize() {
    Dim3 size = {1, 1, 1};
    for (uint32_t &extent : size) {
      extent = lexer.takeNumber();
      if (!lexer.takeIf(","))
        break;
    }
    return size;
  }

  void parseTuningDirective() {
    std::string_view word = lexer.take();
    if (word == ".maxntid")
      kernel.maxBlockSize = parseSize();
    else if (word == ".reqntid")
      kernel.requiredBlockSize = parseSize();
    else if (word == ".minnctapersm" || word == ".maxnreg")
      lexer.takeNumber();
    else
      rejectPtx("unknown directive '{}'", word);
  }

  void parseBlock() {
    scopes.emplace_back();
    while (!lexer.takeIf("}")) {
      if (lexer.takeIf("{"))
        parseBlock();
      else if (lexer.peek().starts_with('.'))
        parseDirective();
      else if (!lexer.takeIf(";"))
        parseLabelOrInstruction();
    }
    scopes.pop_back();
  }

  void parseDirective() {
    std::string_view word = lexer.take();
    if (word == ".reg") {
      parseRegisters();
    } else if (word == ".local") {
      declare(kernel.localVariables);
    } else if (word == ".shared") {
      declare(kernel.sharedVariables);
    } else if (word == ".pragma") {
      parsePragma();
    } else if (word == ".loc") {
      lexer.skipRestOfLine();
    } else {
      rejectPtx("unknown directive '{}'", word);
    }
  }

  /// LLVM merges loads across a gap, and says which bytes the next one wants.
  void parsePragma() {
    Lexer pragma(lexer.take().substr(1));
    if (pragma.takeIf("used_bytes_mask"))
      nextGapBytes = ~pragma.takeNumber();
  }

  void parseRegisters() {
    parseTypeDirective(lexer);
    do {
      std::string name(lexer.take());
      if (!lexer.takeIf("<")) {
        scopes.back()[name] = {kernel.registerCount++};
        continue;
      }
      for (uint64_t number = 0, end = lexer.takeNumber(); number < end;
           ++number)
        scopes.back()[fmt::format("{}{}", name, number)] = {
            kernel.registerCount++};
      lexer.expect(">");
    } while (lexer.takeIf(","));
  }

  void parseLabelOrInstruction() {
    std::optional<uint32_t> guard;
    bool isGuardNegated = false;
    if (lexer.takeIf("@")) {
      isGuardNegated = lexer.takeIf("!");
      guard = parseValue();
    }
    std::string_view word = lexer.take();
    if (!guard && lexer.takeIf(":")) {
      parseLabel(word);
      return;
    }
    unsigned line = lexer.getLine();
    std::vector<ParsedOperand> operands;
    if (lexer.peek() != ";") {
      do
        operands.push_back(parseOperand());
      while (lexer.takeIf(","));
    }
    if (word.starts_with("br") && !operands.empty() && !unknownName.empty())
      branches.emplace_back(kernel.instructions.size(),
                            std::exchange(unknownName, {}));
    else if (!unknownName.empty())
      rejectPtx("unknown name '{}' in '{}'", unknownName, word);
    Instruction instruction = decodeInstruction(word, operands);
    lexer.expect(";");
    instruction.guard = guard;
    instruction.isGuardNegated = isGuardNegated;
    instruction.gapBytes |= std::exchange(nextGapBytes, 0);
    instruction.line = line;
    kernel.instructions.push_back(std::move(instruction));
  }

  void parseLabel(std::string_view name) {
    if (lexer.takeIf(".branchtargets")) {
      do
        labelLists[name].push_back(lexer.take());
      while (lexer.takeIf(","));
    } else if (!labels.emplace(name, kernel.instructions.size()).second) {
      rejectPtx("the label '{}' is defined twice", name);
    }
  }

  ParsedOperand parseOperand() {
    ParsedOperand operand;
    if (lexer.takeIf("{")) {
      operand.shape = ParsedOperand::Shape::Vector;
      do
        operand.registers.push_back(parseValue());
      while (lexer.takeIf(","));
      lexer.expect("}");
    } else if (lexer.takeIf("[")) {
      operand.shape = ParsedOperand::Shape::Address;
      operand.registers = {parseValue()};
      if (lexer.takeIf("+"))
        operand.offset = lexer.takeNumber();
      lexer.expect("]");
    } else if (lexer.isAtNumber() || findSymbol(lexer.peek())) {
      operand.registers = {parseValue()};
      if (lexer.takeIf("|"))
        operand.secondResult = parseValue();
    } else {
      // Labels may be defined later.
      operand.shape = ParsedOperand::Shape::Label;
      unknownName = lexer.take();
    }
    return operand;
  }

  Symbol *findSymbol(std::string_view name) {
    for (size_t depth = scopes.size(); depth-- > 0;)
      if (auto found = scopes[depth].find(name); found != scopes[depth].end())
        return &found->second;
    return nullptr;
  }

  uint32_t parseValue() {
    if (lexer.isAtNumber())
      return getConstant(lexer.takeNumber());
    std::string_view name = lexer.take();
    Symbol *symbol = findSymbol(name);
    if (!symbol)
      rejectPtx("unknown name '{}'", name);
    if (symbol->index)
      return *symbol->index;
    if (symbol->shared) {
      symbol->address = placeShared(*symbol->shared);
      symbol->shared.reset();
    }
    return getConstant(symbol->address);
  }

  /// All dynamic shared arrays start at one address.
  uint32_t placeShared(const Declaration &declaration) {
    for (const Variable &variable : kernel.sharedVariables)
      if (variable.size == 0 && declaration.size == 0)
        return variable.address;
    return addVariable(kernel.sharedVariables, declaration);
  }

  uint32_t getConstant(uint64_t value) {
    auto [entry, isNew] = constants.emplace(value, kernel.registerCount);
    if (isNew)
      kernel.constants.emplace_back(kernel.registerCount++, value);
    return entry->second;
  }

  void resolveBranches() {
    for (auto [index, name] : branches) {
      auto list = labelLists.try_emplace(name, 1, name).first;
      for (std::string_view label : list->second) {
        if (!labels.contains(label))
          rejectPtx("unknown label '{}'", label);
        kernel.instructions[index].targets.push_back(labels[label]);
      }
    }
  }

  Lexer &lexer;
  Kernel kernel;
  std::vector<Scope> scopes;
  std::map<uint64_t, uint32_t> constants;
  std::map<std::string_view, uint32_t> labels;
  std::map<std::string_view, std::vector<std::string_view>> labelLists;
  std::vector<std::pair<size_t, std::string_view>> branches;
  std::string_view unknownName;
  uint32_t nextGapBytes = 0;
};

void parseTarget(Lexer &lexer, ParsedModule &module) {
  std::string_view target = lexer.take();
  if (!target.starts_with("sm_"))
    rejectPtx("unknown target '{}'", target);
  module.isArchitectureSpecific =
      std::from_chars(target.begin() + 3, target.end(), module.architecture)
          .ptr != target.end();
}

ParsedModule parseModule(Lexer &lexer, const PlaceVariable &place) {
  ParsedModule module;
  Scope scope = getSpecialRegisters();
  lexer.expect(".version");
  lexer.take();
  lexer.expect(".target");
  parseTarget(lexer, module);
  lexer.expect(".address_size");
  lexer.expect("64");
  while (!lexer.peek().empty()) {
    std::string_view word = lexer.take();
    if (word == ".entry") {
      module.kernels.push_back(KernelParser(lexer, scope).parse());
    } else if (word == ".shared") {
      Declaration declaration = parseDeclaration(lexer);
      scope[declaration.name] = {.shared = declaration};
    } else if (word == ".global" || word == ".const") {
      Declaration declaration = parseDeclaration(lexer);
      declaration.initialBytes.resize(declaration.size);
      scope[declaration.name] = {.address = place(declaration.initialBytes)};
    } else if (word == ".file") {
      lexer.skipRestOfLine();
    } else if (word == ".func") {
      rejectPtx("device functions are not supported; inline them");
    } else if (word != ".visible" && word != ".weak" && word != ".extern" &&
               word != ";") {
      rejectPtx("unknown directive '{}'", word);
    }
  }
  return module;
}

} // namespace

ParsedModule parsePtx(std::string_view text, const PlaceVariable &place) {
  Lexer lexer(text);
  try {
    return parseModule(lexer, place);
  } catch (const Fault &fault) {
    throw fault.within(fmt::format("PTX line {}", lexer.getLine()));
  }
}

} // namespace suffuse::standin
