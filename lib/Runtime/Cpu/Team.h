//===- Team.h - The calling thread's OpenMP team --------------------------===//
//
// Kernels run on the very libgomp threads that oneDNN uses. A second pool would
// spin on the cores that the first one needs.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_CPU_TEAM_H
#define SUFFUSE_LIB_RUNTIME_CPU_TEAM_H

#include <atomic>
#include <cstdint>

namespace suffuse::runtime {

/// Throws unless so many more threads can run at once. libgomp ends the process
/// when it cannot start one.
void checkRoomForThreads(int64_t count);

/// Made, used and destroyed by one thread, which is its first member.
///
/// Its members stay in one parallel region from launch to launch, and wait in
/// our way. Between regions libgomp would put them to sleep at once whenever
/// the process has more threads than cores, as it has beside PyTorch's team.
class Team {
public:
  /// OpenMP may grant fewer members, as under OMP_THREAD_LIMIT.
  explicit Team(int64_t wanted);
  Team(const Team &) = delete;
  Team &operator=(const Team &) = delete;
  ~Team() { yieldToOpenMp(); }

  int64_t getSize() const { return size; }

  /// Calls `body(member)`, which must not throw, on each member.
  template <typename Body>
  void run(const Body &body) {
    run({[](const void *context, int64_t member) {
           (*static_cast<const Body *>(context))(member);
         },
         &body});
  }

  /// Ends the region until the next `run`. Within it, other users of OpenMP on
  /// this thread would work alone.
  void yieldToOpenMp();

  /// In bytes.
  int64_t findSmallestStack();

private:
  /// One without a function ends the region.
  struct Job {
    void (*function)(const void *context, int64_t member) = nullptr;
    const void *context = nullptr;
  };

  void run(Job next);
  void post(Job next);
  void serve(int64_t member);

  int64_t size;
  bool isInRegion = false;
  Job job;
  /// Counts the region's jobs, and may wrap.
  std::atomic<uint32_t> posted = 0;
  alignas(64) std::atomic<uint32_t> busy = 0;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CPU_TEAM_H
