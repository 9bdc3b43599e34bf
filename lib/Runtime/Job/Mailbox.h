//===- Mailbox.h - Tagged texts between processes, without blocking -------===//

#ifndef SUFFUSE_LIB_RUNTIME_JOB_MAILBOX_H
#define SUFFUSE_LIB_RUNTIME_JOB_MAILBOX_H

#include "lib/Runtime/Job/Rendezvous.h"

#include <list>
#include <memory>
#include <string>
#include <vector>

namespace suffuse::runtime {

/// For one thread at a time. Letters between two processes keep their order.
class Mailbox {
public:
  struct Letter {
    int peer = 0, tag = 0;
    std::string text;
  };

  explicit Mailbox(Rendezvous &rendezvous) : rendezvous(rendezvous) {}

  /// The text is shared, since one often goes to every process.
  void send(int peer, int tag, std::shared_ptr<const std::string> text);
  /// The letters that have arrived. Asking also moves all other data.
  std::vector<Letter> collect();

private:
  struct Outgoing {
    int peer;
    std::shared_ptr<const std::string> text;
    Rendezvous::Request request = nullptr;
  };
  struct Incoming {
    Letter letter;
    Rendezvous::Request request = nullptr;
  };

  bool beginReceiving();

  Rendezvous &rendezvous;
  std::list<Outgoing> outgoing;
  std::list<Incoming> incoming;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_JOB_MAILBOX_H
