//===- FiniteCheck.h - Finds where a NaN or an infinity first appears -----===//
//
// Masks and running maxima hold -inf on purpose, and the minimum of an empty
// shard is +inf. So only a NaN, or a +inf that is computed from finite values,
// fails at once. Any other infinity is mentioned with whatever follows it.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_FINITECHECK_H
#define SUFFUSE_LIB_RUNTIME_FINITECHECK_H

#include "lib/Runtime/RankMemory.h"

namespace suffuse::runtime {

/// One rank's, for one call. It reads every result back from the device.
class FiniteCheck {
public:
  FiniteCheck(const fb::BundleT &bundle, int64_t rank, Device &device,
              const RankMemory &memory)
      : bundle(bundle), rank(rank), device(device), memory(memory) {}

  void checkInputs();
  /// Follows the instruction. `step` is as in "step 2 of 9", or empty.
  void check(const fb::InstructionT &instruction, std::string_view step);
  void checkOutputs();

private:
  /// From the least to the most alarming.
  enum class Finding { None, MinusInfinity, Infinity, NaN };

  static std::string_view describe(Finding finding);
  Finding scan(const fb::BufferT &buffer);
  Finding scan(const fb::BufferT &buffer, const StridedCopy &elements);
  bool readsOnlyFiniteValues(const fb::LaunchT &launch);
  Finding scanPort(fb::Space space, int64_t index, const fb::PortT &port);

  const fb::BundleT &bundle;
  int64_t rank;
  Device &device;
  const RankMemory &memory;
  /// The message for the first infinity, in case one reaches an output.
  std::string firstInfinity;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_FINITECHECK_H
