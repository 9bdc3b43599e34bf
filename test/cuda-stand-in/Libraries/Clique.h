//===- Clique.h - Matches sends with receives -----------------------------===//
//
// A send finishes only once its receive runs. Real NCCL buffers small messages,
// which hides deadlocks until the sizes grow.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_LIBRARIES_CLIQUE_H
#define SUFFUSE_TEST_CUDA_STAND_IN_LIBRARIES_CLIQUE_H

#include "test/cuda-stand-in/Core/Memory.h"

namespace suffuse::standin {

/// One ncclSend or ncclRecv.
struct Transfer {
  bool isSend = false;
  int rank = 0;
  int peer = 0;
  uint64_t address = 0;
  uint64_t count = 0;
  unsigned elementBytes = 0;

  Range getRange() const { return {address, address + count * elementBytes}; }
  std::string describe() const;
};

/// The ranks that share a unique id.
class Clique {
public:
  explicit Clique(int size) : members(size) {}
  virtual ~Clique() = default;

  int getSize() const { return members.size(); }
  virtual void join(int rank, int device);
  bool isComplete() const;
  bool hasDuplicateDevice() const;

  /// Starts one group of transfers. The operation stays unfinished until peers
  /// have matched them all. Faults if they never can.
  void start(Operation &operation, const std::vector<Transfer> &transfers);
  void leave(int rank);

  /// Ends this rank's transfers, now and in future, without moving data. Its
  /// peers learn nothing, and wait until they abort too.
  void abort(int rank);

protected:
  struct Posted {
    Transfer transfer;
    Operation *operation;
  };
  struct Member {
    std::optional<int> device;
    bool hasLeft = false, hasAborted = false;
    /// In the order of the calls.
    std::vector<Posted> unmatched;
    /// The end of its latest group.
    Clock latest;
  };

  virtual void post(const Posted &posted);
  static void release(const Posted &posted);
  virtual void checkProgress() const;

  std::vector<Member> members;
};

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_LIBRARIES_CLIQUE_H
