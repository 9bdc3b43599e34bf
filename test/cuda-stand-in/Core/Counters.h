//===- Counters.h - The work that the devices have done -------------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_CORE_COUNTERS_H
#define SUFFUSE_TEST_CUDA_STAND_IN_CORE_COUNTERS_H

#include <cstdint>
#include <map>
#include <string>

namespace suffuse::standin {

/// Global-memory accesses in one direction.
struct Traffic {
  uint64_t bytes = 0;
  /// Instructions executed by a warp.
  uint64_t requests = 0;
  /// The distinct 32-byte sectors of each request, summed.
  uint64_t sectors = 0;
  /// The distinct bytes of each launch, summed.
  uint64_t distinctBytes = 0;
};

struct KernelCounters {
  uint64_t launches = 0;
  uint64_t threadInstructions = 0;
  Traffic loads, stores;
};

struct Counters {
  std::map<std::string, KernelCounters> kernels;
  std::map<std::string, uint64_t> libraryCalls;
  uint64_t graphLaunches = 0;

  void writeJson(const std::string &path) const;
};

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_CORE_COUNTERS_H
