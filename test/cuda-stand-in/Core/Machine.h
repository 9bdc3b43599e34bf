//===- Machine.h - The state that the four libraries share ----------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_CORE_MACHINE_H
#define SUFFUSE_TEST_CUDA_STAND_IN_CORE_MACHINE_H

#include "test/cuda-stand-in/Core/Counters.h"
#include "test/cuda-stand-in/Core/Fault.h"
#include "test/cuda-stand-in/Core/Memory.h"
#include "test/cuda-stand-in/Core/Scheduler.h"
#include "test/cuda-stand-in/Core/Settings.h"

#include <condition_variable>
#include <mutex>

namespace suffuse::standin {

/// The exit status that replaces success in a process that had a fault.
constexpr int faultExitStatus = 70;

/// One lock guards all of the stand-in. A call holds it throughout, except
/// while it is inside `waitUntil`.
class Machine {
public:
  static Machine &get();

  /// How a library reports trouble that is not the call's own answer.
  struct ErrorCodes {
    /// Without one, the fault's own driver code is returned.
    std::optional<int> fault;
    int plannedFailure = 0;
  };

  /// The boundary of every API function: takes the lock, plays planned
  /// failures, and turns a fault into a line on stderr and a sticky error.
  int enter(std::string_view function, const ErrorCodes &codes,
            const std::function<int()> &body);

  /// Runs the devices and sleeps until `isDone`. Faults rather than hangs.
  void waitUntil(const std::function<bool()> &isDone, std::string_view subject);
  /// Other threads run meanwhile, so `clock` must be the caller's own copy.
  void waitFor(const Clock &clock);
  /// Waits, and orders all later work after `clock`.
  void synchronise(const Clock &clock);
  /// `synchronise`, if that needs no waiting.
  bool poll(const Clock &clock);

  /// Counts one occurrence of what SUFFUSE_STAND_IN_FAIL may name.
  bool isPlannedToFail(std::string_view function);
  /// The message of the first fault, if there was one.
  std::string getFaultMessage();

  Settings settings;
  Counters counters;
  Memory memory;
  Scheduler scheduler;

private:
  Machine();
  void report(const Fault &fault);
  void finish(int exitStatus);

  std::mutex mutex;
  std::condition_variable_any changed;
  std::optional<Fault> firstFault;
};

/// `Machine::enter` for a body that returns a `Status`, or nothing for success.
template <typename Status, typename Body>
Status enterLibrary(std::string_view function, const Machine::ErrorCodes &codes,
                    Body body) {
  return static_cast<Status>(
      Machine::get().enter(function, codes, [&]() -> int {
        if constexpr (std::is_void_v<decltype(body())>) {
          body();
          return 0;
        } else {
          return body();
        }
      }));
}

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_CORE_MACHINE_H
