//===- PreparedMemory.cpp - Values that programs compute from weights -----===//

#include "lib/Runtime/PreparedMemory.h"

#include "lib/Runtime/Device.h"

namespace suffuse::runtime {

/// A smaller value is not worth a wait for the device.
constexpr int64_t leastSharedBytes = 4 << 10;
constexpr int64_t keyBytes = 64;
constexpr int64_t comparedBytes = 1 << 20;

std::vector<std::byte> PreparedValues::read(const std::byte *start,
                                            int64_t bytes) const {
  std::vector<std::byte> copy(bytes);
  device.copy(copy.data(), start, StridedCopy(bytes));
  return copy;
}

bool PreparedValues::areEqual(const std::byte *a, const std::byte *b,
                              int64_t bytes) const {
  for (int64_t at = 0; at < bytes; at += comparedBytes) {
    int64_t count = std::min(comparedBytes, bytes - at);
    if (read(a + at, count) != read(b + at, count))
      return false;
  }
  return true;
}

void PreparedMemory::claim() {
  // Moving its own memory to a new owner withdraws the offer.
  memory = std::make_shared<Allocation>(memory.use_count() == 1
                                            ? std::move(*memory)
                                            : others.device.allocate(bytes));
}

void PreparedMemory::share() {
  if (bytes < leastSharedBytes)
    return;
  std::erase_if(others.values,
                [](const auto &entry) { return entry.second.expired(); });
  PreparedValues::Key key(bytes, others.read(get(), keyBytes));
  for (auto [entry, end] = others.values.equal_range(key); entry != end;
       ++entry) {
    std::shared_ptr<Allocation> other = entry->second.lock();
    if (others.areEqual(get(), other->get(), bytes)) {
      memory = std::move(other);
      return;
    }
  }
  others.values.emplace(std::move(key), memory);
}

} // namespace suffuse::runtime
