//===- NcclConnection.cpp - One rank's handle of NCCL, for all programs ---===//

#include "lib/Runtime/Cuda/NcclConnection.h"

#include "lib/Support/Fail.h"

#include <utility>

namespace suffuse::runtime {

NcclConnection::~NcclConnection() {
  ignoreFailure([&] { abort(); });
}

void NcclConnection::join(const ncclUniqueId &id, int64_t size) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  gpu.makeCurrent();
  begin("", NcclApi::get().ncclCommInitRankConfig, &handle, size, id,
        gpu.getRank(), &config);
  limit = {};
  gpu.setWatchdog([this](Seconds waited) { watch(waited); });
}

bool NcclConnection::isReady(std::string_view function,
                             std::string_view subject) const {
  ncclResult_t status = ncclSuccess;
  gpu.call(NcclApi::get().ncclCommGetAsyncError, handle, &status);
  if (status != ncclSuccess && status != ncclInProgress)
    gpu.failCall(function, subject, describeStatus(status));
  return status == ncclSuccess;
}

void NcclConnection::beginGroup(std::string_view subject,
                                const std::function<void()> &body) const {
  const NcclApi &nccl = NcclApi::get();
  begin(subject, nccl.ncclGroupStart);
  try {
    body();
  } catch (...) {
    // After a failed call this launches nothing, and only closes the group.
    nccl.ncclGroupEnd.address();
    throw;
  }
  begin(subject, nccl.ncclGroupEnd);
}

void NcclConnection::runGroup(std::string_view subject,
                              const std::function<void()> &body) const {
  beginGroup(subject, body);
  const char *function = NcclApi::get().ncclGroupEnd.name;
  if (!pollUntil([&] { return isReady(function, subject); }, limit,
                 Pace::of(/*maySpin=*/true)))
    gpu.failCall(function, subject,
                 fmt::format("NCCL has not queued it within {:g} s",
                             limit.timeout.count()));
}

void NcclConnection::abort() {
  gpu.setWatchdog({});
  // NCCL keeps a communicator until every graph that uses it is gone.
  for (Graphs *each : graphs)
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
  isReady("an exchange through NCCL", "");
  if (waited > limit.timeout)
    fail("rank {} waited {:g} s for GPU {}, which is still computing or "
         "waits for another in an exchange",
         gpu.getRank(), limit.timeout.count(), gpu.getOrdinal());
}

} // namespace suffuse::runtime
