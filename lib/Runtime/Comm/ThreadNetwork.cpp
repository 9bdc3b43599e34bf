//===- ThreadNetwork.cpp - Exchanges between ranks of one process ---------===//

#include "lib/Runtime/Comm/ThreadNetwork.h"

#include "lib/Runtime/Comm/Doorbell.h"

#include <map>
#include <utility>

namespace suffuse::runtime {

/// All that one rank sends to one other in one exchange. The counters hold the
/// last round that was posted at either end, claimed for copying, and finished.
struct alignas(64) ThreadNetwork::Link {
  int64_t sender = 0, receiver = 0;
  std::vector<Piece> pieces;
  std::atomic<uint64_t> offered = 0, requested = 0, claimed = 0, finished = 0;
  /// What the round's copy moved.
  int64_t bytes = 0;
};

/// One rank's part in one exchange.
struct ThreadNetwork::Share {
  int64_t elementSize = 0;
  std::vector<Piece> ownPieces;
  std::vector<Link *> incoming, outgoing;
  /// How often the rank has started the exchange, and its buffers last time.
  uint64_t round = 0;
  Endpoints endpoints;
};

struct alignas(64) ThreadNetwork::Member {
  std::vector<Share> shares;
  int64_t bytesSent = 0;
  Doorbell doorbell;
};

class ThreadNetwork::Connection final : public Communicator {
public:
  Connection(ThreadNetwork &network, int64_t rank, Device &device)
      : network(network), rank(rank), self(*network.members[rank]),
        device(device) {}

  void start(int64_t exchange, const Endpoints &endpoints) override {
    Share &share = self.shares[exchange];
    share.endpoints = endpoints;
    ++share.round;
    if (!share.incoming.empty() || !share.outgoing.empty())
      device.synchronize();
    for (Link *link : share.outgoing)
      post(*link, link->offered, share.round);
    for (Link *link : share.incoming)
      post(*link, link->requested, share.round);
    copyPieces(share.ownPieces, share, share);
  }

  void wait(int64_t exchange) override {
    Share &share = self.shares[exchange];
    auto await = [&](const std::atomic<uint64_t> &counter, int64_t peer) {
      if (!self.doorbell.waitUntil([&] { return counter >= share.round; },
                                   limit, network.maySpin))
        throw MissingPeer{exchange, peer};
    };
    // Receiving comes first, so that ranks that arrive together each copy into
    // their own cache.
    for (Link *link : share.incoming) {
      await(link->offered, link->sender);
      tryToCopy(*link, exchange);
    }
    for (Link *link : share.outgoing) {
      await(link->requested, link->receiver);
      tryToCopy(*link, exchange);
    }
    for (Link *link : share.incoming)
      await(link->finished, link->sender);
    for (Link *link : share.outgoing) {
      await(link->finished, link->receiver);
      self.bytesSent += link->bytes;
    }
  }

  int64_t takeBytesSent() override { return std::exchange(self.bytesSent, 0); }

private:
  void post(const Link &link, std::atomic<uint64_t> &counter, uint64_t round) {
    counter = round;
    int64_t peer = link.sender == rank ? link.receiver : link.sender;
    network.members[peer]->doorbell.ring();
  }

  /// Does nothing if the peer got there first.
  void tryToCopy(Link &link, int64_t exchange) {
    uint64_t round = self.shares[exchange].round, previous = round - 1;
    if (!link.claimed.compare_exchange_strong(previous, round))
      return;
    link.bytes =
        copyPieces(link.pieces, network.members[link.sender]->shares[exchange],
                   network.members[link.receiver]->shares[exchange]);
    device.synchronize();
    post(link, link.finished, round);
  }

  int64_t copyPieces(std::span<const Piece> pieces, const Share &sender,
                     const Share &receiver) {
    const Endpoints &from = sender.endpoints, &to = receiver.endpoints;
    int64_t bytes = 0;
    for (const Piece &piece : pieces) {
      StridedCopy plan(piece, from.sourceStrides, to.targetStrides,
                       sender.elementSize);
      if (!plan.isInPlace(to.target, from.source))
        device.copy(to.target, from.source, plan);
      bytes += plan.getByteCount();
    }
    return bytes;
  }

  ThreadNetwork &network;
  int64_t rank;
  Member &self;
  Device &device;
};

ThreadNetwork::ThreadNetwork(const fb::BundleT &bundle, bool maySpin)
    : maySpin(maySpin) {
  Mesh mesh = fromSchema(*bundle.mesh);
  for (int64_t rank = 0; rank < mesh.getRankCount(); ++rank) {
    members.push_back(std::make_unique<Member>());
    members.back()->shares.resize(bundle.exchanges.size());
  }

  for (size_t index = 0; index < bundle.exchanges.size(); ++index) {
    const fb::ExchangeT &exchange = *bundle.exchanges[index];
    Sharding from = fromSchema(*exchange.from), to = fromSchema(*exchange.to);
    for (int64_t receiver = 0; receiver < mesh.getRankCount(); ++receiver) {
      std::map<int64_t, std::vector<Piece>> piecesBySender;
      for (const Piece &piece : findPieces(mesh, from, to, receiver))
        piecesBySender[piece.sender].push_back(piece);

      Share &share = members[receiver]->shares[index];
      share.elementSize = getElementSize(exchange.dtype);
      for (auto &[sender, pieces] : piecesBySender) {
        if (sender == receiver) {
          share.ownPieces = std::move(pieces);
          continue;
        }
        Link &link = *links.emplace_back(std::make_unique<Link>());
        link.sender = sender;
        link.receiver = receiver;
        link.pieces = std::move(pieces);
        share.incoming.push_back(&link);
        members[sender]->shares[index].outgoing.push_back(&link);
      }
    }
  }
}

ThreadNetwork::~ThreadNetwork() = default;

std::unique_ptr<Communicator>
ThreadNetwork::connect(int64_t rank, Device &device, Executable &) {
  return std::make_unique<Connection>(*this, rank, device);
}

void ThreadNetwork::open() {
  for (const auto &link : links)
    link->offered = link->requested = link->claimed = link->finished = 0;
  for (const auto &member : members) {
    member->bytesSent = 0;
    for (Share &share : member->shares)
      share.round = 0;
  }
}

} // namespace suffuse::runtime
