//===- Cores.h - Which cores the ranks run on -----------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_CPU_CORES_H
#define SUFFUSE_LIB_RUNTIME_CPU_CORES_H

#include <cstdint>

namespace suffuse::runtime {

/// The cores that this process may run on.
int64_t countUsableCores();

/// Lets this thread run in all of OpenMP's places, if it has any. With
/// OMP_PROC_BIND, every rank would begin in the first.
void leaveOpenMpPlace();

/// Keeps this thread to its team's own cores, if `shares` teams of this size
/// fill all that it may use. A scheduler would often wake a rank on the core of
/// the one that woke it, and leave another idle.
void takeShareOfCores(int64_t share, int64_t shares, int64_t threads);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CPU_CORES_H
