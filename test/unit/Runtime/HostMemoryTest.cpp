//===- HostMemoryTest.cpp - Which pages are asked to be huge --------------===//

#include "lib/Runtime/Device.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <bit>
#include <filesystem>
#include <fstream>
#include <sstream>

using namespace suffuse::runtime;

/// Whether the kernel has the advice for the page of `address`.
static bool isAdvised(const std::byte *address) {
  std::ifstream mappings("/proc/self/smaps");
  bool isInside = false;
  for (std::string line; std::getline(mappings, line);) {
    if (isInside && line.starts_with("VmFlags:"))
      return line.find(" hg") != std::string::npos;
    uintptr_t begin = 0, end = 0, wanted = std::bit_cast<uintptr_t>(address);
    char dash = 0;
    if (std::istringstream(line) >> std::hex >> begin >> dash >> end &&
        dash == '-')
      isInside = begin <= wanted && wanted < end;
  }
  return false;
}

TEST(HostMemory, AdviceCoversOnlyWholeHugePagesOfTheCallersMemory) {
  if (!std::filesystem::exists("/sys/kernel/mm/transparent_hugepage"))
    GTEST_SKIP() << "this kernel has no huge pages";
  constexpr size_t huge = 2 << 20, bytes = 5 * huge;
  auto *mapped =
      static_cast<std::byte *>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  std::byte *first = mapped + -std::bit_cast<uintptr_t>(mapped) % huge;
  adviseHugePages({first + 64, 3 * huge});
  for (size_t page = 0; page < 4; ++page)
    EXPECT_EQ(isAdvised(first + page * huge + 64), page == 1 || page == 2)
        << page;
  munmap(mapped, bytes);
}
