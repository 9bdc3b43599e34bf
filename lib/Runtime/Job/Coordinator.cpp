//===- Coordinator.cpp - Decides how a barrier of all processes ends ------===//

#include "lib/Runtime/Job/Coordinator.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <span>

namespace suffuse::runtime {

Seconds Arrival::getPatience() const {
  return failure ? answerTime : std::max(*barrier.timeout, answerTime);
}

static std::string nameRanks(std::span<const int64_t> ranks) {
  constexpr size_t mostNamed = 8;
  if (ranks.size() == 1)
    return fmt::format("rank {}", ranks.front());
  if (ranks.size() > mostNamed)
    return fmt::format("ranks {} and {} more",
                       fmt::join(ranks.first(mostNamed), ", "),
                       ranks.size() - mostNamed);
  return fmt::format("ranks {} and {}",
                     fmt::join(ranks.first(ranks.size() - 1), ", "),
                     ranks.back());
}

std::string describeSilence(const std::vector<int64_t> &ranks,
                            const std::optional<std::string> &failure) {
  return fmt::format("{} {} been stopped, killed or cut off{}{}",
                     nameRanks(ranks),
                     ranks.size() == 1 ? "does not answer: it has"
                                       : "do not answer: they have",
                     failure ? "; " : "", failure.value_or(""));
}

std::string blameRank(int64_t rank, const std::string &problem) {
  std::string name = fmt::format("rank {}", rank);
  return problem.starts_with(name + ' ') ? problem : name + ": " + problem;
}

void Coordinator::admit(int64_t rank, Arrival arrival, Time now) {
  if (arrivalCount++ == 0)
    opened = now;
  if (arrival.failure && !firstFailure)
    firstFailure = blameRank(rank, *arrival.failure);
  members[rank] = {std::move(arrival), now, now};
}

std::optional<Outcome> Coordinator::decide(Time now) {
  if (!isOpen())
    return std::nullopt;
  Outcome outcome;
  if (arrivalCount == std::ssize(members))
    outcome = judgeArrivals();
  else if (std::optional<std::string> absence = findAbsence(now))
    outcome = {absence, /*isLost=*/true};
  else
    return std::nullopt;
  *this = Coordinator(std::ssize(members));
  return outcome;
}

Outcome Coordinator::judgeArrivals() {
  const Arrival &first = *members.front().arrival;
  if (firstFailure) {
    bool isCommon = std::ranges::all_of(members, [&](const Member &member) {
      return member.arrival->failure == first.failure;
    });
    return {isCommon ? first.failure : firstFailure};
  }
  Outcome outcome{.failure = findDisagreement(),
                  .sharesNotes = first.barrier.sharesNotes};
  if (!outcome.failure)
    for (Member &member : members)
      outcome.notes.push_back(std::move(member.arrival->barrier.note));
  return outcome;
}

/// By rank.
using Values = std::map<int64_t, std::string_view>;

namespace {
struct Party {
  std::string value;
  std::vector<int64_t> ranks;
};
} // namespace

/// The ranks that hold each value: the most first, and then the lowest.
static std::vector<Party> findParties(const Values &values) {
  std::vector<Party> parties;
  std::map<std::string, size_t> positions;
  for (const auto &[rank, value] : values) {
    auto [entry, isNew] = positions.emplace(value, parties.size());
    if (isNew)
      parties.push_back({entry->first, {}});
    parties[entry->second].ranks.push_back(rank);
  }
  std::ranges::sort(parties, {}, [](const Party &party) {
    return std::pair(-std::ssize(party.ranks), party.ranks.front());
  });
  return parties;
}

std::optional<std::string> Coordinator::findDisagreement() const {
  Values purposes;
  for (int64_t rank = 0; rank < std::ssize(members); ++rank)
    purposes[rank] = members[rank].arrival->barrier.purpose;
  std::vector<Party> parties = findParties(purposes);
  if (parties.size() > 1)
    return fmt::format("{} came to {}, but {} to {}",
                       nameRanks(parties.back().ranks), parties.back().value,
                       nameRanks(parties.front().ranks), parties.front().value);

  std::vector<std::string_view> names;
  std::map<std::string_view, Values> valuesOf;
  for (int64_t rank = 0; rank < std::ssize(members); ++rank) {
    for (const auto &[name, value] :
         members[rank].arrival->barrier.agreements) {
      auto [entry, isNew] = valuesOf.try_emplace(name);
      if (isNew)
        names.push_back(name);
      entry->second[rank] = value;
    }
  }
  for (std::string_view name : names)
    if (parties = findParties(valuesOf[name]); parties.size() > 1)
      return fmt::format("{} is {} on {}, but {} on {}", name,
                         parties.back().value, nameRanks(parties.back().ranks),
                         parties.front().value,
                         nameRanks(parties.front().ranks));
  return std::nullopt;
}

std::optional<std::string> Coordinator::findAbsence(Time now) const {
  Seconds patience = Seconds::max();
  const Arrival *overdue = nullptr;
  for (const auto &[arrival, arrived, lastHeard] : members) {
    if (!arrival)
      continue;
    patience = std::min(patience, arrival->getPatience());
    // After a failure the others have exchanges to give up first.
    Seconds limit = *arrival->barrier.timeout +
                    (arrival->failure ? 2 * answerTime : Seconds::zero());
    if (!overdue && !arrival->barrier.isPatient && now - arrived > limit)
      overdue = &*arrival;
  }

  std::vector<int64_t> absent, silent;
  for (int64_t rank = 0; rank < std::ssize(members); ++rank) {
    if (members[rank].arrival)
      continue;
    absent.push_back(rank);
    if (now - std::max(members[rank].lastHeard, opened) >
        (overdue ? answerTime : patience))
      silent.push_back(rank);
  }
  if (!silent.empty())
    return describeSilence(silent, firstFailure);
  if (!overdue)
    return std::nullopt;
  double seconds = overdue->barrier.timeout->count();
  if (firstFailure)
    return fmt::format("{}; {} did not stop within {:g} s", *firstFailure,
                       nameRanks(absent), seconds);
  return fmt::format("{} did not come within {:g} s to {}", nameRanks(absent),
                     seconds, overdue->barrier.purpose);
}

} // namespace suffuse::runtime
