//===- Mailbox.cpp - Tagged texts between processes, without blocking -----===//

#include "lib/Runtime/Job/Mailbox.h"

#include <set>

namespace suffuse::runtime {

void Mailbox::send(int peer, int tag, std::shared_ptr<const std::string> text) {
  Outgoing letter{peer, std::move(text)};
  mpi.call(mpi.MPI_Isend, letter.text->data(), letter.text->size(), mpi.byte,
           peer, tag, communicator, &letter.request);
  outgoing.push_back(std::move(letter));
}

bool Mailbox::beginReceiving() {
  int isThere = 0, length = 0;
  MpiStatus status{};
  mpi.call(mpi.MPI_Iprobe, MpiApi::any, MpiApi::any, communicator, &isThere,
           &status);
  if (!isThere)
    return false;
  mpi.call(mpi.MPI_Get_count, &status, mpi.byte, &length);
  auto &[letter, request] = incoming.emplace_back(
      Incoming{{status.source, status.tag, std::string(length, '\0')}});
  mpi.call(mpi.MPI_Irecv, letter.text.data(), length, mpi.byte, letter.peer,
           letter.tag, communicator, &request);
  return true;
}

std::vector<Mailbox::Letter> Mailbox::collect() {
  while (beginReceiving())
    continue;
  outgoing.remove_if(
      [&](Outgoing &letter) { return mpi.test(letter.request, letter.peer); });

  std::vector<Letter> arrived;
  std::set<int> heldUp;
  incoming.remove_if([&](Incoming &next) {
    int peer = next.letter.peer;
    if (heldUp.contains(peer) || !mpi.test(next.request, peer)) {
      heldUp.insert(peer);
      return false;
    }
    arrived.push_back(std::move(next.letter));
    return true;
  });
  return arrived;
}

} // namespace suffuse::runtime
