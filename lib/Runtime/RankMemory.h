//===- RankMemory.h - Where one rank's buffers lie ------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_RANKMEMORY_H
#define SUFFUSE_LIB_RUNTIME_RANKMEMORY_H

#include "lib/Runtime/Placement.h"
#include "suffuse/Runtime.h"

#include <deque>

namespace suffuse::runtime {

/// Owns the arena and the other spaces of Bundle.fbs, and keeps the operands of
/// every instruction pointing into them.
class RankMemory {
public:
  /// With `fixesAddresses`, inputs and outputs are never used where they lie.
  RankMemory(const fb::BundleT &bundle, int64_t rank, Device &device,
             bool fixesAddresses);

  /// The device addresses of `buffers`, with null for null. The list stays
  /// where it is, and is brought up to date by `placeWeights` and `placeCall`.
  std::span<void *> track(std::vector<const fb::BufferT *> buffers);
  /// Changes whenever a tracked address does, on this rank or another.
  int64_t getAddressVersion() const { return addressVersion; }
  /// Where a buffer is now, tracked or not.
  const std::byte *getAddress(const fb::BufferT &buffer) const {
    return getBase(buffer) + buffer.offset;
  }
  /// Eight bytes of zeros.
  const std::byte *getZero() const { return zero; }

  /// Takes the arena and the ports' memory, unless it has them.
  void acquire();
  void release(Release what);

  /// Only those that `reader` has.
  void placeWeights(WeightReader &reader, WeightStore &store);
  /// Undoes `Release::Device`, but for what is prepared.
  void unparkWeights(WeightStore &store);
  /// The marked values can be written from the first of these to the second.
  void claimPrepared(const std::vector<bool> &values);
  void sharePrepared(const std::vector<bool> &values);
  /// Has the calls from now on use the state with this number.
  void chooseState(int64_t number, bool resets);
  void placeCall(std::span<const InputTensor> givenInputs,
                 std::span<const OutputTensor> givenOutputs, uint64_t callSeed,
                 const std::byte *callSaved, bool allowsGaps);
  /// Whether this call uses the program's gapped ports in place.
  bool hasGaps() const { return isGapped; }
  void deliverOutputs(std::span<const OutputTensor> givenOutputs);

private:
  struct Operands {
    std::vector<const fb::BufferT *> buffers;
    std::vector<void *> addresses;
  };

  /// Makes host memory that outlives this object readable by the device.
  const std::byte *share(std::span<const std::byte> bytes);
  const std::byte *getBase(const fb::BufferT &buffer) const;
  void updateAddresses();

  Device &device;
  const fb::ProgramT &program;
  std::vector<Placement> inputs, outputs, weights;
  bool isGapped = false;
  int64_t arenaBytes = 0;
  Allocation arena, seed;
  std::vector<Allocation> uploads;
  std::vector<PreparedMemory> prepared;

  std::vector<const std::byte *> inputBases, outputBases, weightBases,
      constantBases;
  const std::byte *rankData = nullptr, *zero = nullptr, *saved = nullptr;
  std::vector<int64_t> savedOffsets, stateOffsets;
  std::map<int64_t, Allocation> states;
  std::byte *state = nullptr;

  std::deque<Operands> tracked;
  int64_t addressVersion = 0;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_RANKMEMORY_H
