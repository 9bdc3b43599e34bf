//===- Rendezvous.h - How the processes of a job reach each other ---------===//
//
// This is all that a launcher's transport must provide. Barriers, agreement
// checks, deadlines and the blame for a failure are built on it.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_JOB_RENDEZVOUS_H
#define SUFFUSE_LIB_RUNTIME_JOB_RENDEZVOUS_H

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace suffuse::runtime {

/// Sending, receiving and probing never block, and testing only for a moment.
/// Any threads may use it at once. Failures throw `Error`.
class Rendezvous {
public:
  /// Messages of one channel, pair of processes and tag match in order. Control
  /// messages go to or come from rank 0. Data that is tested is then waited
  /// for, with all that has its tag, before any more is posted.
  enum class Channel { Control, Data };
  /// A send or a receive that is under way, whose memory must stay.
  using Request = void *;
  struct Envelope {
    int peer, tag;
    size_t bytes;
  };
  struct Departure {
    int peer;
    /// None if it has gone without a word.
    std::optional<std::string> reason;
  };

  virtual ~Rendezvous() = default;

  /// For messages, as in "MPI".
  virtual std::string_view getName() const = 0;
  /// Waits for all processes. `onEnded` is called if someone else shuts the
  /// transport down.
  virtual void connect(std::function<void()> onEnded) = 0;
  /// On the thread that has connected, once all processes have left.
  virtual void disconnect() = 0;

  /// A message has at most 2^30 bytes.
  virtual Request send(Channel channel, int peer, int tag,
                       std::span<const std::byte> bytes) = 0;
  virtual Request receive(Channel channel, int peer, int tag,
                          std::span<std::byte> bytes) = 0;
  /// The next control message for which no receive has been posted.
  virtual std::optional<Envelope> probe() = 0;
  /// Whether `request`, which is with `peer`, has finished. That frees it.
  /// Testing and probing also move all other messages.
  virtual bool test(Request request, int peer) = 0;
  /// The first peer to go, of those that control messages come from. All of its
  /// messages have arrived. A transport need not notice.
  virtual std::optional<Departure> findDeparture() { return std::nullopt; }

  /// The receive then finishes soon, unless its sender has died halfway.
  virtual void cancelReceive(Request request) = 0;
  /// Frees the request. Its memory is free once the peer has cancelled too.
  virtual void forgetSend(Request request) = 0;
  /// All processes replace the data channel, so that no message that was
  /// abandoned is ever received.
  virtual Request renewDataChannel() = 0;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_JOB_RENDEZVOUS_H
