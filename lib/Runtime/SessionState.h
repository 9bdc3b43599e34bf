//===- SessionState.h - A session's ranks and programs, and its turn ------===//

#ifndef SUFFUSE_LIB_RUNTIME_SESSIONSTATE_H
#define SUFFUSE_LIB_RUNTIME_SESSIONSTATE_H

#include "lib/Runtime/LoadedProgram.h"
#include "lib/Support/Fail.h"

#include <list>

#include <unistd.h>

namespace suffuse::runtime {

/// Holds a turn, and refuses one that this thread would wait for for ever.
class Turn {
public:
  explicit Turn(std::mutex &mutex);
  ~Turn() { innermost = outer; }

  static bool isHeldByThisThread(const std::mutex &mutex);

private:
  static inline thread_local const Turn *innermost = nullptr;
  const Turn *outer = innermost;
  std::unique_lock<std::mutex> lock;
};

class SessionState {
public:
  explicit SessionState(LoadOptions options) : options(std::move(options)) {}

  /// Its threads stayed behind in the parent, and so it must never be
  /// destroyed.
  bool isForked() const { return getpid() != owner; }

  /// Runs one operation of the public interface, when its turn has come.
  void operate(const std::function<void()> &work,
               std::optional<Seconds> timeout = {});
  /// Has `program` destroyed now or, if an operation is under way, after that.
  void retire(LoadedProgram &program);

  // Within an operation.
  LoadedProgram &load(std::unique_ptr<fb::BundleT> bundle,
                      std::span<const uint8_t> bytes);
  /// For `chosen`, or else for all programs.
  void loadWeights(const std::filesystem::path &path,
                   std::vector<LoadedProgram *> chosen = {});

private:
  std::mutex &getTurn();
  void dropRetired();

  LoadOptions options;
  pid_t owner = getpid();
  std::mutex turn;
  /// Those of the first program that has loaded.
  std::optional<SessionRanks> ranks;
  std::list<LoadedProgram> programs;
  int64_t fileCount = 0;
};

/// Runs `action`, and says in any failure which file it was about.
auto blameFile(const std::filesystem::path &path, auto action) {
  try {
    return action();
  } catch (const Error &error) {
    fail("{}: {}", path.string(), error.what());
  }
}

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_SESSIONSTATE_H
