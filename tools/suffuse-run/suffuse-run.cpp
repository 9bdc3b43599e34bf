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

int main(int argc, char **argv) {
  catchSignals();
  try {
    if (std::optional<Options> options = parseOptions(argc, argv))
      runFromFiles(*options, [] { return caughtSignal != 0; });
    return 0;
  } catch (const std::bad_alloc &) {
    printError("out of memory");
  } catch (const std::exception &error) {
    printError(caughtSignal ? "interrupted" : error.what());
  }
  // A shell stops its loop only if the command died of the signal.
  if (caughtSignal)
    std::raise(caughtSignal);
  return 1;
}
