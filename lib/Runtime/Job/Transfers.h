//===- Transfers.h - Routes under way between processes -------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_JOB_TRANSFERS_H
#define SUFFUSE_LIB_RUNTIME_JOB_TRANSFERS_H

#include "lib/Runtime/Comm/Messages.h"
#include "lib/Runtime/Job/Requests.h"

#include <list>
#include <map>

namespace suffuse::runtime {

/// One rank's, on its own thread. Any number may be under way at once, each
/// with a tag of its own, and they may be finished in any order.
class Transfers {
public:
  Transfers(ProcessGroup &job, Device &device, bool maySpin)
      : job(job), device(device), maySpin(maySpin) {}

  /// Never waits for a peer. `plan` must stay until the transfer is finished.
  void start(int64_t tag, const MessagePlan &plan, const Endpoints &ends);
  /// Returns a peer that is still missing if `limit` comes first.
  std::optional<int64_t> finish(int64_t tag, const WaitLimit &limit);
  void abandon();
  /// Frees the staging memory, while no transfer is under way.
  void release() { stagings.clear(); }

private:
  struct Staging {
    Allocation memory;
    int64_t bytes = 0;
    bool isTaken = false;
  };
  struct Transfer {
    Requests requests;
    const MessagePlan *plan = nullptr;
    std::byte *target = nullptr;
    Staging *staging = nullptr;
  };

  Staging &takeStaging(int64_t bytes);

  ProcessGroup &job;
  Device &device;
  bool maySpin;
  /// In host memory: one for each transfer that is under way at the same time.
  std::list<Staging> stagings;
  /// By tag. Those without a plan are finished.
  std::map<int64_t, Transfer> transfers;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_JOB_TRANSFERS_H
