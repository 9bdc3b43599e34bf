//===- Requests.cpp - Sends and receives that are waited for together -----===//

#include "lib/Runtime/Job/Requests.h"

namespace suffuse::runtime {

/// MPI counts in an int.
constexpr size_t longestMessage = 1 << 30;

void Requests::post(const auto &function, Pending message, int64_t tag,
                    auto bytes) {
  const MpiApi &mpi = MpiApi::get();
  do {
    size_t count = std::min(bytes.size(), longestMessage);
    mpi.call(function, bytes.data(), count, mpi.byte, message.peer, tag,
             job->getDataCommunicator(), &message.request);
    pending.push_back(message);
    job->countMessages(1);
    bytes = bytes.subspan(count);
  } while (!bytes.empty());
}

void Requests::send(int64_t peer, int64_t tag,
                    std::span<const std::byte> bytes) {
  post(MpiApi::get().MPI_Isend, {.peer = static_cast<int>(peer)}, tag, bytes);
}

void Requests::receive(int64_t peer, int64_t tag, std::span<std::byte> bytes) {
  post(MpiApi::get().MPI_Irecv,
       {.peer = static_cast<int>(peer), .isReceive = true}, tag, bytes);
}

std::optional<int64_t> Requests::wait(const WaitLimit &limit, bool maySpin) {
  const MpiApi &mpi = MpiApi::get();
  // Testing one request moves them all.
  auto areDone = [&] {
    while (!pending.empty()) {
      // A request that fails is gone too.
      Pending last = pending.back();
      pending.pop_back();
      if (!mpi.test(last.request, last.peer)) {
        pending.push_back(last);
        return false;
      }
      job->countMessages(-1);
    }
    return true;
  };
  if (pollUntil(areDone, limit, maySpin))
    return std::nullopt;
  return pending.back().peer;
}

void Requests::awaitWithdrawal() {
  // Polling for a lost job would only move more data into abandoned memory.
  if (pending.empty() || job->isLost())
    return;
  if (std::optional<int64_t> peer = wait({answerTime}, /*maySpin=*/false))
    job->noteUnfinished(*peer);
}

void Requests::withdraw() {
  const MpiApi &mpi = MpiApi::get();
  int64_t sends = std::erase_if(pending, [&](Pending &message) {
    if (message.isReceive)
      mpi.MPI_Cancel.address(&message.request);
    else
      mpi.MPI_Request_free.address(&message.request);
    return !message.isReceive;
  });
  job->countMessages(-sends);
}

} // namespace suffuse::runtime
