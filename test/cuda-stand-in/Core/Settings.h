//===- Settings.h - What the environment asks of the stand-in -------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_CORE_SETTINGS_H
#define SUFFUSE_TEST_CUDA_STAND_IN_CORE_SETTINGS_H

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace suffuse::standin {

/// A call that is to return an error.
struct PlannedFailure {
  std::string function;
  /// Counts down with every matching call; the one that reaches zero fails.
  int64_t callsLeft = 1;
  std::optional<int> device;
};

struct Settings {
  int deviceCount = 3;
  uint64_t bytesPerDevice = uint64_t{4} << 30;
  int architecture = 90;
  /// Zero for that of the headers.
  int cudnnVersion = 0;
  /// How long a blocking call waits while no device makes progress.
  std::chrono::seconds patience{30};
  std::vector<PlannedFailure> failures;
  std::string countersPath;

  /// Faults on a malformed value.
  static Settings fromEnvironment();

  /// The dynamic and static shared memory that a block can opt in to.
  uint32_t getSharedMemoryLimit() const;
};

/// `cuMemAlloc` for `cuMemAlloc_v2`.
std::string_view dropVersionSuffix(std::string_view function);

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_CORE_SETTINGS_H
