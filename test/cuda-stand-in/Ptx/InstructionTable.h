//===- InstructionTable.h - Every instruction that can run ----------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_PTX_INSTRUCTIONTABLE_H
#define SUFFUSE_TEST_CUDA_STAND_IN_PTX_INSTRUCTIONTABLE_H

#include "test/cuda-stand-in/Ptx/Program.h"

#include <span>
#include <string_view>

namespace suffuse::standin {

/// One family of instructions.
struct InstructionForm {
  /// The mnemonic's words in order, separated by dots. `a|b` is either word,
  /// `[a]` may be absent, and capitals name a set in InstructionTable.cpp.
  std::string_view pattern;
  /// A letter for each operand:
  ///   t  the mnemonic's first type     s  its last type
  ///   w  twice as wide as `t`
  ///   u  u32                           p  a predicate
  ///   v  as many `t` as .v2, .v4 or .v8 says, or one
  ///   k  a vector whose elements together make up one `t`
  ///   2, 4  a fragment of so many registers
  ///   a  an address                    l  a label or a list of them
  /// A `|` allows a second result after the operand before it.
  std::string_view operands;
  Handler handler = nullptr;
  Flow flow = Flow::Straight;
};

std::span<const InstructionForm> getIntegerForms();
std::span<const InstructionForm> getFloatForms();
std::span<const InstructionForm> getMemoryForms();
std::span<const InstructionForm> getWarpForms();

/// An operand as written, with its names resolved.
struct ParsedOperand {
  enum class Shape { Scalar, Vector, Address, Label };

  Shape shape = Shape::Scalar;
  std::vector<uint32_t> registers;
  std::optional<uint32_t> secondResult;
  int64_t offset = 0;
};

std::optional<Type> parseType(std::string_view word);

/// Faults unless some form matches the mnemonic and the operands.
Instruction decodeInstruction(std::string_view mnemonic,
                              std::span<const ParsedOperand> operands);

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_PTX_INSTRUCTIONTABLE_H
