//===- suffuse-run.cpp - Runs a compiled bundle ---------------------------===//

#include "tools/suffuse-run/Run.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>

using namespace suffuse::runtime;

static std::atomic<int> caughtSignal = 0;

/// Turns signals into errors, which remove temporary files on their way out. A
/// second signal of the same kind ends the process at once.
static void catchSignals() {
  struct sigaction note{};
  note.sa_handler = [](int signal) { caughtSignal = signal; };
  note.sa_flags = SA_RESETHAND;
  for (int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction inherited{};
    sigaction(signal, nullptr, &inherited);
    if (inherited.sa_handler != SIG_IGN)
      sigaction(signal, &note, nullptr);
  }
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

/// Names from a damaged file may hold anything, and the message is one line.
static void printError(std::string message) {
  std::ranges::replace_if(
      message, [](unsigned char c) { return c < ' '; }, '?');
  std::fprintf(stderr, "error: %s\n", message.c_str());
}

/// Returns false after it has printed a failure. All processes of a job know
/// it, so rank 0 speaks for them, unless some are out of reach.
static bool attempt(Job *const &job, const std::function<void()> &work) {
  try {
    work();
    return true;
  } catch (const JobError &error) {
    if (!job || job->getRank() == 0 || job->isLost())
      printError(error.what());
  } catch (const std::bad_alloc &) {
    printError("out of memory");
  } catch (const std::exception &error) {
    printError(caughtSignal ? "interrupted" : error.what());
  }
  return false;
}

int main(int argc, char **argv) {
  catchSignals();
  Job *job = nullptr;
  bool hasSucceeded = attempt(job, [&] {
    std::optional<Options> options = parseOptions(argc, argv);
    if (!options)
      return;
    job = options->load.job = Job::join(options->call.timeout);
    runFromFiles(*options, [] { return caughtSignal != 0; });
  });
  if (job && (hasSucceeded || !job->isLost()))
    hasSucceeded &= attempt(nullptr, [&] { job->leave(); });
  if (hasSucceeded)
    return 0;
  // A shell stops its loop only if the command died of the signal.
  if (caughtSignal)
    std::raise(caughtSignal);
  return 1;
}
