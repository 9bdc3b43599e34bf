//===- Requests.h - Sends and receives that are waited for together -------===//

#ifndef SUFFUSE_LIB_RUNTIME_JOB_REQUESTS_H
#define SUFFUSE_LIB_RUNTIME_JOB_REQUESTS_H

#include "lib/Runtime/Job/ProcessGroup.h"

#include <span>

namespace suffuse::runtime {

/// On the job's data channel. Messages with the same tag between two ranks
/// match in order. Memory must stay until `wait` has finished.
class Requests {
public:
  explicit Requests(ProcessGroup &job) : job(&job) {}

  void send(int64_t peer, int64_t tag, std::span<const std::byte> bytes);
  void receive(int64_t peer, int64_t tag, std::span<std::byte> bytes);
  /// Returns a peer that is still missing if `limit` comes first.
  std::optional<int64_t> wait(const WaitLimit &limit, bool maySpin);
  /// Gives up all but what has begun to arrive, and then awaits that. A send
  /// cannot be withdrawn: its memory is free once every rank has done both.
  void withdraw();
  void awaitWithdrawal();

private:
  struct Pending {
    Rendezvous::Request request = nullptr;
    int peer = 0;
    bool isReceive = false;
  };

  void post(auto function, Pending message, int64_t tag, auto bytes);

  ProcessGroup *job;
  std::vector<Pending> pending;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_JOB_REQUESTS_H
