//===- Program.h - PTX, decoded for execution -----------------------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_PTX_PROGRAM_H
#define SUFFUSE_TEST_CUDA_STAND_IN_PTX_PROGRAM_H

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace suffuse::standin {

constexpr unsigned warpSize = 32;
/// The widest load or store of one thread.
constexpr unsigned maxAccessBytes = 32;
/// One bit for each lane of a warp.
using LaneMask = uint32_t;
template <typename T>
using Lanes = std::array<T, warpSize>;

struct Type {
  enum class Kind : uint8_t { Unsigned, Signed, Float, BFloat };

  Kind kind = Kind::Unsigned;
  /// Of one element. A predicate has 1.
  uint8_t bits = 32;
  /// 2 for packed types such as f16x2.
  uint8_t elements = 1;

  bool isSigned() const { return kind == Kind::Signed; }
  unsigned getBytes() const { return bits * elements / 8; }
  uint64_t getMask() const { return ~uint64_t{0} >> (64 - bits); }
};

/// Immediates, addresses of variables and special registers are registers too.
struct Operand {
  uint32_t index = 0;
  Type type;
};

enum class Space : uint8_t { Generic, Global, Const, Shared, Local, Param };
enum class Rounding : uint8_t { Nearest, Zero, Down, Up };

/// The outcomes of comparing two values. A comparison is a set of them.
enum Outcome : uint8_t { Less = 1, Equal = 2, Greater = 4, Unordered = 8 };

/// How an instruction affects which lanes run next.
enum class Flow : uint8_t {
  Straight,
  /// Waits for the lanes that its last operand names, then executes.
  WarpSync,
  BlockBarrier,
  Branch,
  Exit,
};

struct Warp;
struct Instruction;
using Handler = void (*)(Warp &, const Instruction &, LaneMask);

/// How an instruction reaches memory from the address in a register.
struct Addressing {
  Space space = Space::Generic;
  bool isNonCoherent = false;
  int64_t addressOffset = 0;
  /// A bit for each byte of a vector access that is only a gap between others.
  uint32_t gapBytes = 0;
};

struct Instruction : Addressing {
  Handler handler = nullptr;
  /// In the order written, with vectors flattened.
  std::vector<Operand> operands;
  /// The predicate after `|`.
  std::optional<Operand> secondResult;
  std::optional<uint32_t> guard;
  bool isGuardNegated = false;
  Flow flow = Flow::Straight;
  /// Of diverged lanes, those at the lowest rank run first.
  uint32_t rank = 0;
  /// Indices of instructions. With several, the first operand chooses.
  std::vector<uint32_t> targets;

  Rounding rounding = Rounding::Nearest;
  bool flushesSubnormals = false;
  bool saturates = false;
  bool clampsNegatives = false;
  uint8_t comparison = 0;

  /// Of the first address, for a copy that has two.
  int64_t targetOffset = 0;

  unsigned line = 0;
  std::string mnemonic;
};

/// A shared, local or parameter variable. Each has a window of addresses to
/// itself, and is aligned no better than it asks, so that every overrun shows.
struct Variable {
  static constexpr unsigned windowBits = 20;

  std::string name;
  uint32_t address = 0;
  /// Zero for dynamic shared memory.
  uint32_t size = 0;
};

/// Generic addresses of shared and local memory carry their space up here.
constexpr unsigned genericSpaceShift = 56;

/// The first registers of every kernel. Those with x, y and z take three.
enum SpecialRegister : uint32_t {
  ThreadId = 0,
  BlockSize = 3,
  BlockId = 6,
  GridSize = 9,
  LaneId = 12,
  /// Receives results written to `_`.
  Sink = 13,
  SpecialRegisterCount = 14,
};

using Dim3 = std::array<uint32_t, 3>;

inline uint64_t getVolume(const Dim3 &size) {
  return uint64_t{size[0]} * size[1] * size[2];
}

struct Kernel {
  std::string name;
  std::vector<Instruction> instructions;
  uint32_t registerCount = SpecialRegisterCount;
  /// Registers and the values that they hold throughout.
  std::vector<std::pair<uint32_t, uint64_t>> constants;
  std::vector<Variable> parameters, sharedVariables, localVariables;
  std::optional<Dim3> maxBlockSize, requiredBlockSize;
};

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_PTX_PROGRAM_H
