//===- Relay.cpp - A rendezvous whose messages another library carries ----===//

#include "lib/Runtime/Job/Relay.h"

#include "lib/Support/Fail.h"

#include <algorithm>
#include <ranges>

namespace suffuse::runtime {

/// A rank that spun on a test would keep the carrier's threads from its core.
constexpr std::chrono::milliseconds longestTest{5};

template <typename Item>
static std::optional<Item> takeFirst(std::deque<Item> &queue) {
  if (queue.empty())
    return std::nullopt;
  std::optional<Item> first = std::move(queue.front());
  queue.pop_front();
  return first;
}

//===----------------------------------------------------------------------===//
// The carrier's side
//===----------------------------------------------------------------------===//

std::optional<Relay::Order> Relay::takeOrder(int64_t channel) {
  std::unique_lock lock(mutex);
  ordered.wait(lock, [&] { return channel != dataChannel || !orders.empty(); });
  return channel == dataChannel ? takeFirst(orders) : std::nullopt;
}

void Relay::finish(int64_t transfer) {
  std::scoped_lock lock(mutex);
  if (auto found = transfers.find(transfer); found != transfers.end())
    found->second.isDone = true;
  finished.notify_all();
}

std::optional<Mailbox::Letter> Relay::takeLetter(int peer) {
  std::unique_lock lock(mutex);
  Outbox &outbox = outboxes[peer];
  outbox.filled.wait(lock,
                     [&] { return isStopped || !outbox.letters.empty(); });
  return takeFirst(outbox.letters);
}

void Relay::deliver(Mailbox::Letter letter) {
  std::scoped_lock lock(mutex);
  inbox.push_back(std::move(letter));
}

void Relay::noteDeparture(Departure departure) {
  std::scoped_lock lock(mutex);
  if (!firstDeparture)
    firstDeparture = std::move(departure);
}

void Relay::stop() {
  {
    std::scoped_lock lock(mutex);
    isStopped = true;
    for (Outbox &outbox : std::views::values(outboxes))
      outbox.filled.notify_all();
  }
  closeData();
}

//===----------------------------------------------------------------------===//
// The job's side
//===----------------------------------------------------------------------===//

Rendezvous::Request Relay::post(Action action, int peer, int tag,
                                std::span<std::byte> bytes) {
  if (bytes.empty())
    return nullptr;
  std::scoped_lock lock(mutex);
  Order order{action, transferCount++, peer, tag, bytes};
  if (isDataOpen)
    orders.push_back(order);
  ordered.notify_all();
  return &transfers.emplace(order.transfer, Transfer{order}).first->second;
}

Rendezvous::Request Relay::send(Channel channel, int peer, int tag,
                                std::span<const std::byte> bytes) {
  if (channel == Channel::Data)
    return post(Action::Send, peer, tag,
                {const_cast<std::byte *>(bytes.data()), bytes.size()});
  std::scoped_lock lock(mutex);
  Mailbox::Letter letter{
      peer, tag, {reinterpret_cast<const char *>(bytes.data()), bytes.size()}};
  // Rank 0 comes to its own barriers by letter.
  (peer == rank ? inbox : outboxes[peer].letters).push_back(std::move(letter));
  outboxes[peer].filled.notify_all();
  return nullptr;
}

Rendezvous::Request Relay::receive(Channel channel, int peer, int tag,
                                   std::span<std::byte> bytes) {
  if (channel == Channel::Data)
    return post(Action::Receive, peer, tag, bytes);
  std::scoped_lock lock(mutex);
  std::ranges::copy(std::as_bytes(std::span(inbox.front().text)),
                    bytes.begin());
  inbox.pop_front();
  return nullptr;
}

std::optional<Rendezvous::Envelope> Relay::probe() {
  std::scoped_lock lock(mutex);
  if (inbox.empty())
    return std::nullopt;
  const auto &[peer, tag, text] = inbox.front();
  return Envelope{peer, tag, text.size()};
}

/// The rest of its exchange is tested next, and in this order. Asking for all
/// at once spares a turn of the carrier's thread for each.
void Relay::orderWaits(const Order &last) {
  for (auto &[number, each] : std::views::reverse(transfers)) {
    if (number > last.transfer || each.order.tag != last.tag || each.isAwaited)
      continue;
    each.isAwaited = true;
    orders.emplace_back(each.order).action = Action::Wait;
  }
  ordered.notify_all();
}

bool Relay::test(Request request, int) {
  if (!request)
    return true;
  std::unique_lock lock(mutex);
  Transfer &tested = *static_cast<Transfer *>(request);
  if (!tested.isDone && !tested.isAwaited && isDataOpen)
    orderWaits(tested.order);
  if (!finished.wait_for(lock, longestTest, [&] { return tested.isDone; }))
    return false;
  transfers.erase(int64_t{tested.order.transfer});
  return true;
}

std::optional<Rendezvous::Departure> Relay::findDeparture() {
  std::scoped_lock lock(mutex);
  return firstDeparture;
}

/// The only way to end a transfer, which so ends them all.
void Relay::closeData() {
  if (std::scoped_lock lock(mutex); !isDataOpen)
    return;
  carrier.closeData();
  std::scoped_lock lock(mutex);
  isDataOpen = false;
  ++dataChannel;
  orders.clear();
  ordered.notify_all();
}

void Relay::cancelReceive(Request request) {
  closeData();
  if (request)
    finish(static_cast<Transfer *>(request)->order.transfer);
}

void Relay::forgetSend(Request request) {
  cancelReceive(request);
  test(request, 0);
}

Rendezvous::Request Relay::renewDataChannel() {
  closeData();
  std::unique_lock lock(mutex);
  if (isStopped)
    fail("this process has left its job");
  int64_t channel = dataChannel;
  lock.unlock();
  carrier.openData(channel);
  lock.lock();
  isDataOpen = true;
  return nullptr;
}

} // namespace suffuse::runtime
