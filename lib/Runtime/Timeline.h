//===- Timeline.h - What each rank did when, for Perfetto -----------------===//

#ifndef SUFFUSE_LIB_RUNTIME_TIMELINE_H
#define SUFFUSE_LIB_RUNTIME_TIMELINE_H

#include "lib/Bundle/Schema.h"

#include <chrono>

namespace suffuse::runtime {

/// One rank's, for one call.
class Timeline {
public:
  using Clock = std::chrono::steady_clock;

  /// Times count from `origin`, which is about the same moment on all ranks.
  explicit Timeline(Clock::time_point origin) : origin(origin) {}

  /// Each of these began at `begin` and ends now.
  void add(const fb::InstructionT &instruction, Clock::time_point begin);
  void addStep(int64_t step, Clock::time_point begin);
  void addPhase(const char *name, Clock::time_point begin);

  /// Its events, as JSON objects with commas between them.
  std::string encode(const fb::BundleT &bundle, int64_t rank) const;

private:
  struct Event {
    const fb::InstructionT *instruction = nullptr;
    const char *phase = nullptr;
    int64_t step = 0;
    Clock::time_point begin, end;
  };

  void add(Event event);

  Clock::time_point origin;
  std::vector<Event> events;
  int64_t leftOut = 0;
};

/// A file in the Trace Event Format, from what each rank encoded.
std::string joinTimelines(std::span<const std::string> encoded);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_TIMELINE_H
