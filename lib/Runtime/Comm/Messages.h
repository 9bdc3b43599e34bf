//===- Messages.h - What a rank sends and receives in an exchange ---------===//

#ifndef SUFFUSE_LIB_RUNTIME_COMM_MESSAGES_H
#define SUFFUSE_LIB_RUNTIME_COMM_MESSAGES_H

#include "lib/Runtime/Communicator.h"
#include "lib/Runtime/Device.h"

namespace suffuse::runtime {

/// One rank's part in one exchange. Two ranks list the pieces that pass between
/// them in the same order, which is how transports match them.
struct Route {
  struct Leg {
    int64_t peer;
    Piece piece;
  };

  /// Adds a piece of what `receiver` gets, if it concerns `rank`.
  void add(int64_t rank, int64_t receiver, const Piece &piece);
  /// All that the rank sends to or receives from, each once.
  std::vector<int64_t> listPeers() const;

  int64_t elementSize = 0;
  /// On the wire a piece is dense, with its dimensions in this order.
  std::vector<int64_t> wireOrder;
  std::vector<Piece> ownPieces;
  std::vector<Leg> outgoing, incoming;
  int64_t bytesSent = 0;
  /// Whether each rank of the mesh gives one piece to all, and those are equal
  /// in size.
  bool isEvenGather = false;
};

/// One for each of `Bundle.exchanges`.
std::vector<Route> findRoutes(const fb::BundleT &bundle, int64_t rank);

struct Message {
  int64_t peer = 0, bytes = 0;
  /// Whether `offset` is into the staging memory, or into the tensor itself.
  bool isStaged = false;
  int64_t offset = 0;
};

/// A route, for tensors of given strides.
struct MessagePlan {
  /// A piece that is dense in its tensor travels from or to there, unless
  /// `stagesAll` says that the transport cannot reach the tensors.
  MessagePlan(const Route &route, std::span<const int64_t> sourceStrides,
              std::span<const int64_t> targetStrides, bool stagesAll = false);
  /// For an even gather: one send, and one receive of the pieces of all ranks
  /// in their order, the rank's own among them.
  static MessagePlan gather(const Route &route,
                            std::span<const int64_t> sourceStrides,
                            std::span<const int64_t> targetStrides);

  /// From the source to the staging memory, and from there to the target.
  std::vector<StridedCopy> packings, unpackings;
  std::vector<Message> sends, receives;
  int64_t stagingBytes = 0;
};

/// What stays on the rank, unless it is already in its place.
std::vector<StridedCopy> listOwnCopies(const Route &route,
                                       const Endpoints &ends);
void copyOwnPieces(Device &device, const Route &route, const Endpoints &ends);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_COMM_MESSAGES_H
