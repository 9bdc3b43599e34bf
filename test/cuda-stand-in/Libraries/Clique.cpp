//===- Clique.cpp - Matches sends with receives ---------------------------===//

#include "test/cuda-stand-in/Libraries/Clique.h"
#include "test/cuda-stand-in/Core/Machine.h"

#include <fmt/ranges.h>

#include <set>

namespace suffuse::standin {
namespace {

/// The receive buffer keeps its old contents, which later work may then read.
void abandon(const Transfer &transfer, const Operation &operation) {
  if (!transfer.isSend && transfer.count > 0)
    Machine::get().memory.write(operation, transfer.getRange());
}

} // namespace

std::string Transfer::describe() const {
  return fmt::format("unmatched {} of {} bytes by rank {} {} rank {}",
                     isSend ? "ncclSend" : "ncclRecv", getRange().size(), rank,
                     isSend ? "to" : "from", peer);
}

void Clique::join(int rank, int device) {
  require(rank >= 0 && rank < getSize(), "there is no rank {} of {}", rank,
          getSize());
  require(!members[rank].device, "rank {} has joined already", rank);
  members[rank].device = device;
}

bool Clique::isComplete() const {
  return std::ranges::all_of(
      members, [](const Member &member) { return member.device.has_value(); });
}

bool Clique::hasDuplicateDevice() const {
  std::set<std::optional<int>> devices;
  for (const Member &member : members)
    devices.insert(member.device);
  return devices.size() < members.size();
}

void Clique::start(Operation &operation,
                   const std::vector<Transfer> &transfers) {
  Member &member = members[transfers.front().rank];
  if (member.hasAborted) {
    for (const Transfer &transfer : transfers)
      abandon(transfer, operation);
    return;
  }
  require(operation.after.covers(member.latest),
          "the communicator is used on two streams with no event between them");
  member.latest = {};
  member.latest.raise(operation.queue, operation.tick);
  for (const Transfer &transfer : transfers)
    post({transfer, &operation});
  checkProgress();
}

void Clique::post(const Posted &posted) {
  const Transfer &own = posted.transfer;
  std::vector<Posted> &candidates = members[own.peer].unmatched;
  auto match = std::ranges::find_if(candidates, [&](const Posted &other) {
    return other.transfer.peer == own.rank &&
           other.transfer.isSend != own.isSend;
  });
  if (match == candidates.end()) {
    members[own.rank].unmatched.push_back(posted);
    posted.operation->awaited.push_back(own.describe());
    return;
  }
  const auto &[send, sender] = own.isSend ? posted : *match;
  const auto &[receive, receiver] = own.isSend ? *match : posted;
  require(send.count == receive.count &&
              send.elementBytes == receive.elementBytes,
          "mismatched sizes: rank {} sends {} x {} bytes, and rank {} receives "
          "{} x {}",
          send.rank, send.count, send.elementBytes, receive.rank, receive.count,
          receive.elementBytes);
  if (send.count > 0)
    Machine::get().memory.copy(
        {*receiver, receiver->work->device, receive.address},
        {*sender, sender->work->device, send.address}, send.getRange().size());
  release(*match);
  candidates.erase(match);
}

void Clique::release(const Posted &posted) {
  std::vector<std::string> &awaited = posted.operation->awaited;
  awaited.erase(std::ranges::find(awaited, posted.transfer.describe()));
}

/// A rank runs one group at a time, so a peer that is itself blocked can match
/// nothing more until its own group has finished.
void Clique::checkProgress() const {
  std::vector<bool> canFinish(members.size());
  auto canBeMatched = [&](const Posted &posted) {
    return canFinish[posted.transfer.peer] &&
           !members[posted.transfer.peer].hasLeft;
  };
  for (size_t round = 0; round < members.size(); ++round)
    for (size_t rank = 0; rank < members.size(); ++rank)
      canFinish[rank] =
          std::ranges::all_of(members[rank].unmatched, canBeMatched);

  std::vector<std::string> stuck;
  for (const Member &member : members)
    for (const Posted &posted : member.unmatched)
      if (!canBeMatched(posted))
        stuck.push_back(
            posted.transfer.describe() +
            (members[posted.transfer.peer].hasLeft ? ", which has left" : ""));
  require(stuck.empty(), "deadlock: {}", fmt::join(stuck, "; "));
}

void Clique::leave(int rank) {
  members[rank].hasLeft = true;
  checkProgress();
}

void Clique::abort(int rank) {
  Member &member = members[rank];
  member.hasAborted = true;
  for (const Posted &posted : member.unmatched) {
    abandon(posted.transfer, *posted.operation);
    release(posted);
  }
  member.unmatched.clear();
}

} // namespace suffuse::standin
