//===- Relay.h - A rendezvous whose messages another library carries ------===//
//
// Gloo, as PyTorch offers it, has no probe, and no way to test or to cancel a
// transfer. So the runtime only queues its messages here, and threads of a
// carrier take them out and block in that library: one for the tensors, and one
// for the letters to each peer.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_JOB_RELAY_H
#define SUFFUSE_LIB_RUNTIME_JOB_RELAY_H

#include "lib/Runtime/Job/Mailbox.h"

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <map>
#include <mutex>

namespace suffuse::runtime {

class Relay final : public Rendezvous {
public:
  /// Both may block, and are called with no lock held.
  struct Carrier {
    std::string name;
    /// Connects the data channel of this number, as all processes do.
    std::function<void(int64_t)> openData;
    /// Once it returns, no transfer touches its memory again.
    std::function<void()> closeData;
  };

  /// The first two only begin a transfer, and the last waits for it.
  enum class Action : uint8_t { Send, Receive, Wait };
  struct Order {
    Action action;
    int64_t transfer;
    int peer, tag;
    std::span<std::byte> bytes;
  };

  /// The carrier has connected, and has opened data channel 0.
  Relay(int64_t rank, Carrier carrier)
      : rank(rank), carrier(std::move(carrier)) {}

  // For the carrier's threads.

  /// Waits for one. Gives nothing once the channel is closed.
  std::optional<Order> takeOrder(int64_t channel);
  void finish(int64_t transfer);
  /// Waits for one. Gives nothing once all are taken and `stop` was called.
  std::optional<Mailbox::Letter> takeLetter(int peer);
  void deliver(Mailbox::Letter letter);
  void noteDeparture(Departure departure);
  /// Closes the data channel for good.
  void stop();

  // For the job.

  std::string_view getName() const override { return carrier.name; }
  void connect(std::function<void()>) override {}
  void disconnect() override { stop(); }
  Request send(Channel channel, int peer, int tag,
               std::span<const std::byte> bytes) override;
  Request receive(Channel channel, int peer, int tag,
                  std::span<std::byte> bytes) override;
  std::optional<Envelope> probe() override;
  bool test(Request request, int peer) override;
  std::optional<Departure> findDeparture() override;
  void cancelReceive(Request request) override;
  void forgetSend(Request request) override;
  Request renewDataChannel() override;

private:
  struct Transfer {
    Order order;
    bool isAwaited = false, isDone = false;
  };
  struct Outbox {
    std::deque<Mailbox::Letter> letters;
    std::condition_variable filled;
  };

  Request post(Action action, int peer, int tag, std::span<std::byte> bytes);
  void orderWaits(const Order &last);
  void closeData();

  int64_t rank;
  Carrier carrier;

  /// Guards what follows.
  std::mutex mutex;
  std::condition_variable ordered, finished;
  std::deque<Order> orders;
  std::map<int64_t, Transfer> transfers;
  int64_t transferCount = 0, dataChannel = 0;
  bool isDataOpen = true, isStopped = false;
  std::map<int, Outbox> outboxes;
  std::deque<Mailbox::Letter> inbox;
  std::optional<Departure> firstDeparture;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_JOB_RELAY_H
