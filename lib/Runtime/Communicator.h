//===- Communicator.h - How one rank exchanges tensors with the others ----===//
//
// Each rank has its own Communicator and uses it on its own thread. Starts and
// waits are ordered with the work of the rank's Device. An exchange involves
// only the ranks that share a piece of it: there is no barrier.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_COMMUNICATOR_H
#define SUFFUSE_LIB_RUNTIME_COMMUNICATOR_H

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <stop_token>

namespace suffuse::runtime {

/// This rank's two ends of an exchange, in device memory. An end where it holds
/// nothing may be null. Strides are in elements and stay valid until the wait.
struct Endpoints {
  const std::byte *source = nullptr;
  std::span<const int64_t> sourceStrides;
  std::byte *target = nullptr;
  std::span<const int64_t> targetStrides;
};

/// What ends a wait that no peer ends.
struct WaitLimit {
  std::chrono::duration<double> timeout;
  /// Set once another rank has failed or the call is cancelled.
  std::stop_token stop;
};

class Communicator {
public:
  virtual ~Communicator() = default;

  /// Begins `Bundle.exchanges[exchange]`, without waiting for any peer.
  virtual void start(int64_t exchange, const Endpoints &endpoints) = 0;
  /// Waits until the target is complete and the source may be overwritten, for
  /// which peers need only have started. If `limit` ends the wait first,
  /// returns the rank that it was waiting for.
  [[nodiscard]] virtual std::optional<int64_t> wait(int64_t exchange,
                                                    const WaitLimit &limit) = 0;

  /// The payload sent to other ranks since the last time that this was asked.
  virtual int64_t takeBytesSent() = 0;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_COMMUNICATOR_H
