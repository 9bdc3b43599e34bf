//===- Transfers.cpp - Routes under way between processes -----------------===//

#include "lib/Runtime/Job/Transfers.h"

#include "lib/Runtime/Device.h"

#include <ranges>

namespace suffuse::runtime {

/// The smallest that is free and fits, or else the largest that is free, grown.
Transfers::Staging &Transfers::takeStaging(int64_t bytes) {
  auto getMisfit = [&](const Staging &staging) {
    return std::tuple(staging.isTaken, staging.bytes < bytes,
                      std::abs(staging.bytes - bytes));
  };
  auto best = std::ranges::min_element(stagings, {}, getMisfit);
  if (best == stagings.end() || best->isTaken)
    best = stagings.emplace(stagings.end());
  if (best->bytes < bytes) {
    *best = {};
    *best = {allocateHostMemory(bytes), bytes};
  }
  best->isTaken = true;
  return *best;
}

void Transfers::start(int64_t tag, const MessagePlan &plan,
                      const Endpoints &ends) {
  Transfer &transfer =
      transfers.try_emplace(tag, Transfer{Requests(job)}).first->second;
  transfer.plan = &plan;
  transfer.target = ends.target;
  transfer.staging = &takeStaging(plan.stagingBytes);
  std::byte *staged = transfer.staging->memory.get();

  for (const auto &[peer, bytes, isStaged, offset] : plan.receives)
    transfer.requests.receive(
        peer, tag,
        std::span((isStaged ? staged : ends.target) + offset, bytes));
  for (const StridedCopy &packing : plan.packings)
    device.copy(staged, ends.source, packing);
  for (const auto &[peer, bytes, isStaged, offset] : plan.sends)
    transfer.requests.send(
        peer, tag,
        std::span((isStaged ? staged : ends.source) + offset, bytes));
}

std::optional<int64_t> Transfers::finish(int64_t tag, const WaitLimit &limit) {
  auto entry = transfers.find(tag);
  if (entry == transfers.end() || !entry->second.plan)
    return std::nullopt;
  Transfer &transfer = entry->second;
  if (std::optional<int64_t> peer = transfer.requests.wait(limit, maySpin))
    return peer;
  for (const StridedCopy &unpacking : transfer.plan->unpackings)
    device.copy(transfer.target, transfer.staging->memory.get(), unpacking);
  transfer.plan = nullptr;
  transfer.staging->isTaken = false;
  return std::nullopt;
}

void Transfers::abandon() {
  for (Transfer &transfer : std::views::values(transfers))
    transfer.requests.withdraw();
  for (Transfer &transfer : std::views::values(transfers))
    transfer.requests.awaitWithdrawal();
  transfers.clear();
  for (Staging &staging : stagings)
    staging.isTaken = false;
}

} // namespace suffuse::runtime
