//===- TaskDealer.h - Deals a kernel's tasks to a team --------------------===//
//
// Each member has its own run of tasks, and so meets the same memory in one
// kernel after another. Cores differ in speed, above all where they are shared,
// so one that has finished takes pieces that its neighbours have not begun.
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
    auto runPiece = [&](int64_t piece, int64_t pieces) {
      int64_t begin = tasks * piece / pieces,
              end = tasks * (piece + 1) / pieces;
      if (begin < end)
        body(begin, end);
    };
    int64_t members = team.getSize();
    if (members == 1 || tasks <= 1)
      return runPiece(0, 1);
    if (tasks < 2 * members)
      return team.run([&](int64_t member) { runPiece(member, members); });

    for (Share &share : shares)
      share.taken.store(0, std::memory_order_relaxed);
    team.run([&](int64_t member) {
      for (int64_t step = 0; step < std::min(members, reach); ++step) {
        int64_t owner = (member + step) % members;
        for (int64_t piece; (piece = shares[owner].take()) < piecesOfShare;)
          runPiece(owner * piecesOfShare + piece, members * piecesOfShare);
      }
    });
  }

private:
  static constexpr int64_t piecesOfShare = 16;
  /// How many shares a member looks at, its own included.
  static constexpr int64_t reach = 4;

  struct alignas(64) Share {
    std::atomic<int64_t> taken;

    int64_t take() { return taken.fetch_add(1, std::memory_order_relaxed); }
  };

  Team &team;
  std::vector<Share> shares;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CPU_TASKDEALER_H
