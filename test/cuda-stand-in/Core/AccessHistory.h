//===- AccessHistory.h - Finds unordered uses of a buffer -----------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_CORE_ACCESSHISTORY_H
#define SUFFUSE_TEST_CUDA_STAND_IN_CORE_ACCESSHISTORY_H

#include "test/cuda-stand-in/Core/Operation.h"

#include <map>

namespace suffuse::standin {

enum class Access { Read, Write };

/// The addresses [begin, end).
struct Range {
  uint64_t begin = 0;
  uint64_t end = 0;

  uint64_t size() const { return end - begin; }
};

/// For each byte of an allocation, every queue's latest read and write.
class AccessHistory {
public:
  /// Faults if another queue's access conflicts and is not ordered before.
  void record(const Operation &operation, Range range, Access access);

private:
  struct Use {
    uint64_t end = 0;
    uint64_t tick = 0;
    std::shared_ptr<const std::string> name;
  };
  /// Disjoint ranges, by their first address.
  using Uses = std::map<uint64_t, Use>;
  struct QueueUses {
    Uses reads, writes;
    uint64_t lastTick = 0;
    std::shared_ptr<const std::string> lastName;
  };

  static Uses::iterator findFirstEndingAfter(Uses &uses, uint64_t address);
  static void splitAt(Uses &uses, uint64_t address);

  std::map<size_t, QueueUses> queues;
};

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_CORE_ACCESSHISTORY_H
