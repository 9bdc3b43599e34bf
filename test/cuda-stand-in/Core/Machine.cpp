//===- Machine.cpp - The state that the four libraries share --------------===//

#include "test/cuda-stand-in/Core/Machine.h"
#include "test/cuda-stand-in/Core/Context.h"
#include "test/cuda-stand-in/Core/Handles.h"

#include <cstdio>

namespace suffuse::standin {
namespace {

void print(const Fault &fault) {
  fmt::print(stderr, "CUDA stand-in fault: {}\n", fault.what());
}

[[noreturn]] void exitAfterFault() {
  std::fflush(nullptr);
  std::_Exit(faultExitStatus);
}

} // namespace

uintptr_t takeHandleValue() {
  static uintptr_t last = 0x1000;
  return last += 16;
}

Machine &Machine::get() {
  // Never freed, because the program's static destructors may still call us.
  static Machine *machine = [] {
    try {
      return new Machine;
    } catch (const Fault &fault) {
      print(fault);
      exitAfterFault();
    }
  }();
  return *machine;
}

Machine::Machine()
    : settings(Settings::fromEnvironment()), memory(settings.bytesPerDevice) {
  on_exit([](int status,
             void *self) { static_cast<Machine *>(self)->finish(status); },
          this);
}

int Machine::enter(std::string_view function, const ErrorCodes &codes,
                   const std::function<int()> &body) {
  function = dropVersionSuffix(function);
  std::lock_guard lock(mutex);
  changed.notify_all();
  if (!firstFault) {
    try {
      return isPlannedToFail(function) ? codes.plannedFailure : body();
    } catch (const Refusal &refusal) {
      return codes.fault ? codes.plannedFailure : refusal.code;
    } catch (const Fault &fault) {
      report(fault.within(function));
    }
  }
  return codes.fault.value_or(firstFault->getCode());
}

bool Machine::isPlannedToFail(std::string_view function) {
  bool fails = false;
  for (PlannedFailure &failure : settings.failures)
    if (failure.function == function &&
        (!failure.device || failure.device == findCurrentDevice()))
      fails |= --failure.callsLeft == 0;
  return fails;
}

void Machine::report(const Fault &fault) {
  if (firstFault)
    return;
  firstFault = fault;
  print(fault);
  changed.notify_all();
}

void Machine::waitUntil(const std::function<bool()> &isDone,
                        std::string_view subject) {
  using Time = std::chrono::steady_clock;
  Time::time_point deadline;
  std::optional<uint64_t> progress;
  while (!firstFault) {
    scheduler.runReadyWork();
    if (progress != scheduler.getFinishedCount()) {
      progress = scheduler.getFinishedCount();
      deadline = Time::now() + settings.patience;
      changed.notify_all();
    }
    if (isDone())
      return;
    if (Time::now() >= deadline)
      fail(CUDA_ERROR_LAUNCH_TIMEOUT, "would hang, waiting for {}. {}", subject,
           scheduler.describeBlockedWork());
    changed.wait_until(mutex, deadline);
  }
  throw Fault(*firstFault);
}

void Machine::waitFor(const Clock &clock) {
  waitUntil([&] { return scheduler.hasFinished(clock); }, "the device");
}

void Machine::synchronise(const Clock &clock) {
  waitFor(clock);
  scheduler.observe(clock);
}

bool Machine::poll(const Clock &clock) {
  scheduler.runReadyWork();
  if (!scheduler.hasFinished(clock))
    return false;
  scheduler.observe(clock);
  return true;
}

std::string Machine::getFaultMessage() {
  std::lock_guard lock(mutex);
  return firstFault ? firstFault->what() : "";
}

void Machine::finish(int exitStatus) {
  std::lock_guard lock(mutex);
  try {
    if (!firstFault)
      scheduler.runReadyWork();
    if (!settings.countersPath.empty())
      counters.writeJson(settings.countersPath);
    std::string blocked = scheduler.describeBlockedWork();
    require(blocked.empty(), "{}", blocked);
  } catch (const Fault &fault) {
    report(fault.within("at exit"));
  }
  if (firstFault && exitStatus == 0)
    exitAfterFault();
}

} // namespace suffuse::standin
