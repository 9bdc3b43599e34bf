//===- PreparedMemory.h - Values that programs compute from weights -------===//
//
// Two programs over the same weights mostly pack them alike, and then keep one
// copy between them. They find that out by comparing bytes, which holds
// whatever code made them.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_PREPAREDMEMORY_H
#define SUFFUSE_LIB_RUNTIME_PREPAREDMEMORY_H

#include <functional>
#include <map>
#include <memory>
#include <vector>

namespace suffuse::runtime {

using Allocation = std::unique_ptr<std::byte, std::function<void(std::byte *)>>;

class Device;

/// The prepared values on one device. Used on its rank's thread.
class PreparedValues {
public:
  explicit PreparedValues(Device &device) : device(device) {}

private:
  friend class PreparedMemory;
  /// A size, and the first bytes.
  using Key = std::pair<int64_t, std::vector<std::byte>>;

  std::vector<std::byte> read(const std::byte *start, int64_t bytes) const;
  bool areEqual(const std::byte *a, const std::byte *b, int64_t bytes) const;

  Device &device;
  std::multimap<Key, std::weak_ptr<Allocation>> values;
};

/// Is filled between `claim` and `share`, either of which may move it.
class PreparedMemory {
public:
  PreparedMemory(PreparedValues &others, int64_t bytes)
      : others(others), bytes(bytes) {}

  std::byte *get() const { return memory ? memory->get() : nullptr; }
  /// Takes memory that nothing else reads.
  void claim();
  /// Gives that up if there is an equal value, and otherwise offers it.
  void share();
  void release() { memory.reset(); }

private:
  PreparedValues &others;
  int64_t bytes;
  std::shared_ptr<Allocation> memory;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_PREPAREDMEMORY_H
