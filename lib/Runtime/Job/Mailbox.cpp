//===- Mailbox.cpp - Tagged texts between processes, without blocking -----===//

#include "lib/Runtime/Job/Mailbox.h"

#include <set>

namespace suffuse::runtime {

void Mailbox::send(int peer, int tag, std::shared_ptr<const std::string> text) {
  Rendezvous::Request request = rendezvous.send(
      Rendezvous::Channel::Control, peer, tag, std::as_bytes(std::span(*text)));
  outgoing.push_back({peer, std::move(text), request});
}

bool Mailbox::beginReceiving() {
  std::optional<Rendezvous::Envelope> next = rendezvous.probe();
  if (!next)
    return false;
  auto &[letter, request] = incoming.emplace_back(
      Incoming{{next->peer, next->tag, std::string(next->bytes, '\0')}});
  request =
      rendezvous.receive(Rendezvous::Channel::Control, letter.peer, letter.tag,
                         std::as_writable_bytes(std::span(letter.text)));
  return true;
}

std::vector<Mailbox::Letter> Mailbox::collect() {
  while (beginReceiving())
    continue;
  outgoing.remove_if([&](Outgoing &letter) {
    return rendezvous.test(letter.request, letter.peer);
  });

  std::vector<Letter> arrived;
  std::set<int> heldUp;
  incoming.remove_if([&](Incoming &next) {
    int peer = next.letter.peer;
    if (heldUp.contains(peer) || !rendezvous.test(next.request, peer)) {
      heldUp.insert(peer);
      return false;
    }
    arrived.push_back(std::move(next.letter));
    return true;
  });
  return arrived;
}

} // namespace suffuse::runtime
