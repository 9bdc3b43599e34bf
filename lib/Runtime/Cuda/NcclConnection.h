//===- NcclConnection.h - One rank's handle of NCCL, for all programs -----===//

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_NCCLCONNECTION_H
#define SUFFUSE_LIB_RUNTIME_CUDA_NCCLCONNECTION_H

#include "lib/Runtime/Cuda/StepGraphs.h"
#include "lib/Runtime/Polling.h"

#include <set>

namespace suffuse::runtime {

class NcclConnection {
public:
  explicit NcclConnection(Gpu &gpu) : gpu(gpu) {}
  NcclConnection(const NcclConnection &) = delete;
  NcclConnection &operator=(const NcclConnection &) = delete;
  ~NcclConnection();

  /// Null until it has adopted one, and after `abort`.
  ncclComm_t get() const { return handle; }
  void adopt(ncclComm_t made);
  /// Also serves at a normal end, when nothing is left to abort.
  void abort();

  /// Ends a wait for the GPU that a peer's GPU may never end.
  WaitLimit limit;
  /// Those of every program that may have captured an exchange.
  std::set<StepGraphs *> graphs;

private:
  void watch(Seconds waited) const;

  Gpu &gpu;
  ncclComm_t handle = nullptr;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CUDA_NCCLCONNECTION_H
