//===- NcclMessages.h - What a rank sends and receives by NCCL ------------===//

#ifndef SUFFUSE_LIB_RUNTIME_COMM_NCCLMESSAGES_H
#define SUFFUSE_LIB_RUNTIME_COMM_NCCLMESSAGES_H

#include "lib/Runtime/StridedCopy.h"

namespace suffuse::runtime {

/// One rank's part in one exchange. Two ranks list the pieces that pass between
/// them in the same order, which is how NCCL matches them.
struct Route {
  struct Leg {
    int64_t peer;
    Piece piece;
  };

  std::vector<Piece> ownPieces;
  std::vector<Leg> outgoing, incoming;
  /// All with whom the rank trades, each once.
  std::vector<int64_t> peers;
  int64_t bytesSent = 0;
};

/// One for each rank.
std::vector<Route> findRoutes(const fb::ExchangeT &exchange, const Mesh &mesh);

/// A piece on the wire, where it is dense in the exchange's `wire_order`.
struct Message {
  int64_t peer = 0, bytes = 0;
  /// Whether `offset` is into the staging memory, or into the tensor itself.
  bool isStaged = false;
  int64_t offset = 0;
};

/// A route, for tensors of given strides.
struct MessagePlan {
  MessagePlan(const fb::ExchangeT &exchange, const Route &route,
              std::span<const int64_t> sourceStrides,
              std::span<const int64_t> targetStrides);

  /// From the source to the staging memory, and from there to the target.
  std::vector<StridedCopy> packings, unpackings;
  std::vector<Message> sends, receives;
  int64_t stagingBytes = 0;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_COMM_NCCLMESSAGES_H
