//===- TaskDealer.h - Deals a kernel's tasks to a team --------------------===//
//
// Each member has its own run of tasks, and so meets the same memory in one
// kernel after another. Cores differ in speed, above all where they are shared,
// so one that has finished takes pieces that its neighbours have not begun.
// Pieces shrink towards the end of a run, so that all finish together.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_CPU_TASKDEALER_H
#define SUFFUSE_LIB_RUNTIME_CPU_TASKDEALER_H

#include "lib/Runtime/Cpu/Team.h"

#include <algorithm>
#include <atomic>
#include <vector>

namespace suffuse::runtime {

class TaskDealer {
public:
  explicit TaskDealer(Team &team) : team(team), shares(team.getSize()) {}

  /// Calls `body(begin, end)` on the team, for ranges that tile [0, tasks).
  template <typename Body>
  void run(int64_t tasks, const Body &body) {
    int64_t members = team.getSize();
    if (tasks == 0)
      return;
    if (members == 1 || tasks == 1)
      return body(0, tasks);

    for (int64_t member = 0; member < members; ++member) {
      shares[member].next.store(tasks * member / members,
                                std::memory_order_relaxed);
      shares[member].end = tasks * (member + 1) / members;
    }
    team.run([&](int64_t member) {
      for (int64_t step = 0; step < std::min(members, reach); ++step)
        shares[(member + step) % members].drain(body);
    });
  }

private:
  /// A piece is such a part of what is left of a share.
  static constexpr int64_t pieceDivisor = 6;
  /// How many shares a member looks at, its own included.
  static constexpr int64_t reach = 4;

  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end = 0;

    void drain(const auto &body) {
      for (int64_t begin = next; begin < end;) {
        int64_t after = begin + 1 + (end - begin - 1) / pieceDivisor;
        if (!next.compare_exchange_weak(begin, after))
          continue;
        body(begin, after);
        begin = next;
      }
    }
  };

  Team &team;
  std::vector<Share> shares;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CPU_TASKDEALER_H
