//===- HostMemory.cpp - Aligned memory, on huge pages where it is large ---===//

#include "lib/Runtime/Device.h"

#include "lib/Support/Fail.h"

#include <malloc.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

namespace suffuse::runtime {

constexpr int64_t cacheLineBytes = 64;
constexpr int64_t hugePageBytes = 2 << 20;

void adviseHugePages(std::span<std::byte> memory) {
  void *start = memory.data();
  size_t bytes = memory.size();
  if (std::align(hugePageBytes, hugePageBytes, start, bytes))
    madvise(start, bytes - bytes % hugePageBytes, MADV_HUGEPAGE);
}

Allocation allocateHostMemory(int64_t bytes) {
  bool isHuge = bytes >= hugePageBytes;
  void *memory = nullptr;
  if (posix_memalign(&memory, isHuge ? hugePageBytes : cacheLineBytes,
                     std::max<int64_t>(bytes, 1)) != 0)
    fail("out of memory: cannot allocate {} bytes", bytes);
  adviseHugePages(
      {static_cast<std::byte *>(memory), static_cast<size_t>(bytes)});
  // glibc would keep the end of a thread's own heap, even when it is trimmed.
  return {static_cast<std::byte *>(memory), [bytes](std::byte *start) {
            if (int64_t pages = bytes / hugePageBytes)
              madvise(start, pages * hugePageBytes, MADV_DONTNEED);
            std::free(start);
          }};
}

void trimHostMemory() { malloc_trim(0); }

} // namespace suffuse::runtime
