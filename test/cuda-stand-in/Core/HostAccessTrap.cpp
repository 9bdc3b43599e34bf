//===- HostAccessTrap.cpp - Addresses that the host must not touch --------===//

#include "test/cuda-stand-in/Core/HostAccessTrap.h"
#include "test/cuda-stand-in/Core/Fault.h"

#include <array>
#include <csignal>
#include <sys/mman.h>
#include <unistd.h>

namespace suffuse::standin {
namespace {

Range trapped;
struct sigaction previousAction;

void onSegmentationFault(int signal, siginfo_t *info, void *) {
  auto address = reinterpret_cast<uint64_t>(info->si_addr);
  if (address - trapped.begin < trapped.size()) {
    std::array<char, 96> line;
    size_t size =
        fmt::format_to_n(
            line.data(), line.size(),
            "CUDA stand-in fault: host access to device memory at {:#x}\n",
            address)
            .size;
    std::ignore = write(STDERR_FILENO, line.data(), size);
  }
  // The access is retried on return, and then meets the previous handler.
  sigaction(SIGSEGV, &previousAction, nullptr);
  if (info->si_code <= 0)
    raise(signal);
}

} // namespace

Range reserveTrappedRegion(uint64_t size) {
  void *start = mmap(nullptr, size, PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(start != MAP_FAILED, "cannot reserve {} bytes of addresses", size);
  auto begin = reinterpret_cast<uint64_t>(start);
  trapped = {begin, begin + size};

  struct sigaction action = {};
  action.sa_sigaction = onSegmentationFault;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGSEGV, &action, &previousAction);
  return trapped;
}

} // namespace suffuse::standin
