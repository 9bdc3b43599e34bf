//===- MpiRendezvous.h - Processes that reach each other through MPI ------===//

#ifndef SUFFUSE_LIB_RUNTIME_MPI_MPIRENDEZVOUS_H
#define SUFFUSE_LIB_RUNTIME_MPI_MPIRENDEZVOUS_H

#include "lib/Runtime/Job/Rendezvous.h"
#include "suffuse/Job.h"

#include <memory>

namespace suffuse::runtime {

/// Loads Open MPI. Connecting starts it, unless the caller has.
std::unique_ptr<Rendezvous> makeMpiRendezvous(const Launch &launch);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_MPI_MPIRENDEZVOUS_H
