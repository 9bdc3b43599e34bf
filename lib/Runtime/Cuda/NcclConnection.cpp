//===- NcclConnection.cpp - One rank's handle of NCCL, for all programs ---===//

#include "lib/Runtime/Cuda/NcclConnection.h"

#include "lib/Support/Fail.h"

#include <utility>

namespace suffuse::runtime {

NcclConnection::~NcclConnection() {
  ignoreFailure([&] { abort(); });
}

void NcclConnection::adopt(ncclComm_t made) {
  handle = made;
  limit = {};
  gpu.setWatchdog([this](Seconds waited) { watch(waited); });
}

void NcclConnection::abort() {
  gpu.setWatchdog({});
  // NCCL keeps a communicator until every graph that uses it is gone.
  for (StepGraphs *each : graphs)
    each->clear();
  if (!handle)
    return;
  NcclApi::get().ncclCommAbort.address(std::exchange(handle, nullptr));
  // The last rank to abort cleans up on the GPUs of all.
  gpu.makeCurrent();
}

void NcclConnection::watch(Seconds waited) const {
  if (limit.stop.stop_requested())
    fail("rank {} was stopped", gpu.getRank());
  const auto &getError = NcclApi::get().ncclCommGetAsyncError;
  ncclResult_t error = ncclSuccess;
  gpu.call(getError, handle, &error);
  if (error != ncclSuccess)
    gpu.failCall("an exchange through NCCL", "", describeStatus(error));
  if (waited > limit.timeout)
    fail("rank {} waited {:g} s for GPU {}, which is still computing or "
         "waits for another in an exchange",
         gpu.getRank(), limit.timeout.count(), gpu.getOrdinal());
}

} // namespace suffuse::runtime
