//===- NcclConnection.h - One rank's handle of NCCL, for all programs -----===//

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_NCCLCONNECTION_H
#define SUFFUSE_LIB_RUNTIME_CUDA_NCCLCONNECTION_H

#include "lib/Runtime/Cuda/Graphs.h"
#include "lib/Runtime/Polling.h"

#include <set>

namespace suffuse::runtime {

/// It never blocks: NCCL does a call's work on a thread of its own, and we
/// poll. Only such a communicator can be aborted at any time.
class NcclConnection {
public:
  explicit NcclConnection(Gpu &gpu) : gpu(gpu) {}
  NcclConnection(const NcclConnection &) = delete;
  NcclConnection &operator=(const NcclConnection &) = delete;
  ~NcclConnection();

  /// Null until it has joined, and after `abort`.
  ncclComm_t get() const { return handle; }
  /// Begins to join the `size` ranks that have this id.
  void join(const ncclUniqueId &id, int64_t size);
  /// Whether NCCL has done what it was last asked, before which neither the
  /// handle nor the stream may be used. Throws if that failed.
  bool isReady(std::string_view function, std::string_view subject) const;
  /// Calls a function that may leave its work to NCCL's thread.
  void begin(std::string_view subject, const auto &function,
             auto... arguments) const {
    if (ncclResult_t status = function.address(arguments...);
        status != ncclSuccess && status != ncclInProgress)
      gpu.failCall(function.name, subject, describeStatus(status));
  }
  /// Begins the calls of `body` together, so that none waits for another.
  void beginGroup(std::string_view subject,
                  const std::function<void()> &body) const;
  /// The same, and waits within `limit` until they are queued.
  void runGroup(std::string_view subject,
                const std::function<void()> &body) const;
  /// Also serves at a normal end, when nothing is left to abort.
  void abort();

  /// Ends a wait for the GPU that a peer's GPU may never end.
  WaitLimit limit;
  /// Those of every program that may have captured an exchange.
  std::set<Graphs *> graphs;

private:
  void watch(Seconds waited) const;

  Gpu &gpu;
  ncclComm_t handle = nullptr;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CUDA_NCCLCONNECTION_H
