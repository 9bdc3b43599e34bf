//===- Requests.cpp - Sends and receives that are waited for together -----===//

#include "lib/Runtime/Job/Requests.h"

namespace suffuse::runtime {

constexpr size_t longestMessage = 1 << 30;

void Requests::post(auto function, Pending message, int64_t tag, auto bytes) {
  do {
    size_t count = std::min(bytes.size(), longestMessage);
    message.request =
        std::invoke(function, job->getRendezvous(), Rendezvous::Channel::Data,
                    message.peer, tag, bytes.first(count));
    pending.push_back(message);
    job->countMessages(1);
    bytes = bytes.subspan(count);
  } while (!bytes.empty());
}

void Requests::send(int64_t peer, int64_t tag,
                    std::span<const std::byte> bytes) {
  post(&Rendezvous::send, {.peer = static_cast<int>(peer)}, tag, bytes);
}

void Requests::receive(int64_t peer, int64_t tag, std::span<std::byte> bytes) {
  post(&Rendezvous::receive,
       {.peer = static_cast<int>(peer), .isReceive = true}, tag, bytes);
}

std::optional<int64_t> Requests::wait(const WaitLimit &limit, bool maySpin) {
  // Testing one request moves them all.
  auto areDone = [&] {
    while (!pending.empty()) {
      // A request that fails is gone too.
      Pending last = pending.back();
      pending.pop_back();
      if (!job->getRendezvous().test(last.request, last.peer)) {
        pending.push_back(last);
        return false;
      }
      job->countMessages(-1);
    }
    return true;
  };
  if (pollUntil(areDone, limit, Pace::of(maySpin)))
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
  int64_t sends = std::erase_if(pending, [&](Pending &message) {
    if (message.isReceive)
      job->getRendezvous().cancelReceive(message.request);
    else
      job->getRendezvous().forgetSend(message.request);
    return !message.isReceive;
  });
  job->countMessages(-sends);
}

} // namespace suffuse::runtime
