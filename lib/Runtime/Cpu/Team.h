//===- Team.h - The calling thread's OpenMP team --------------------------===//
//
// Kernels run on the very libgomp threads that oneDNN uses. A second pool would
// spin on the cores that the first one needs.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_CPU_TEAM_H
#define SUFFUSE_LIB_RUNTIME_CPU_TEAM_H

#include <cstdint>

namespace suffuse::runtime {

/// The cores that this process may run on.
int64_t countUsableCores();

/// Keeps this thread and its team to their own cores, if `shares` teams of this
/// size fill all that it may use. A scheduler would often wake a rank on the
/// core of the one that woke it, and leave another idle.
void takeShareOfCores(int64_t share, int64_t shares, int64_t threads);

/// Throws unless so many more threads can run at once. libgomp ends the process
/// when it cannot start one.
void checkRoomForThreads(int64_t count);

/// For this thread's team alone, in oneDNN too.
void setTeamSize(int64_t threads);

/// The smallest stack among this thread's team, in bytes.
int64_t findSmallestStack();

using TeamFunction = void(const void *context, int64_t member, int64_t members);
void runOnTeam(TeamFunction *function, const void *context);

/// Calls `body(member, members)`, which must not throw, on each of the team.
template <typename Body>
void runOnTeam(const Body &body) {
  runOnTeam(
      [](const void *context, int64_t member, int64_t members) {
        (*static_cast<const Body *>(context))(member, members);
      },
      &body);
}

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CPU_TEAM_H
