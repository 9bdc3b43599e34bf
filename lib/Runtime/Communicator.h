//===- Communicator.h - How one rank exchanges tensors with the others ----===//
//
// Each rank has its own Communicator and uses it on its own thread. Starts and
// waits are ordered with the work of the rank's Device. An exchange involves
// only the ranks that share a piece of it: there is no barrier.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_COMMUNICATOR_H
#define SUFFUSE_LIB_RUNTIME_COMMUNICATOR_H

#include "lib/Runtime/Polling.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace suffuse::runtime {

/// This rank's two ends of an exchange, in device memory. An end where it holds
/// nothing may be null. Strides are in elements and stay valid until the wait.
struct Endpoints {
  const std::byte *source = nullptr;
  std::span<const int64_t> sourceStrides;
  std::byte *target = nullptr;
  std::span<const int64_t> targetStrides;
};

/// Thrown when the limit ends a wait.
struct MissingPeer {
  int64_t exchange, peer;
};

class Communicator {
public:
  virtual ~Communicator() = default;

  virtual void setLimit(const WaitLimit &newLimit) { limit = newLimit; }

  /// Begins `Bundle.exchanges[exchange]`. Waits at most for peers to begin it
  /// too, and then only between GPUs.
  virtual void start(int64_t exchange, const Endpoints &endpoints) = 0;
  /// Holds back the device's later work until the target is complete and the
  /// source may be overwritten, for which peers need only have started.
  virtual void wait(int64_t exchange) = 0;
  /// After a failed call, on every rank: frees the device of exchanges that may
  /// never end. The network must then be opened again.
  virtual void abandon() {}

  /// Between calls, on an idle device: frees what messages are staged in.
  /// `acquire` comes before the next exchange, and before the network opens.
  virtual void release() {}
  virtual void acquire() {}

  /// The payload sent to other ranks since the last time that this was asked.
  virtual int64_t takeBytesSent() = 0;

protected:
  WaitLimit limit{};
};

class Device;
class Executable;

/// What one program's communicators on all ranks share. It outlives them.
class Network {
public:
  virtual ~Network() = default;

  virtual std::unique_ptr<Communicator> connect(int64_t rank, Device &device,
                                                Executable &executable) = 0;
  /// Makes a fresh start, once all ranks have connected or have abandoned a
  /// call. Runs on the thread of the process's first rank, while no other runs.
  virtual void open() = 0;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_COMMUNICATOR_H
