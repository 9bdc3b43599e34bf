//===- BarrierProtocol.cpp - One process's part in the barriers of a job --===//

#include "lib/Runtime/Job/BarrierProtocol.h"

#include <nlohmann/json.hpp>

#include <utility>

namespace suffuse::runtime {

using Json = nlohmann::json;

constexpr Seconds rollCallPeriod = answerTime / 10;

/// CBOR, whose strings may hold any bytes.
static std::string encode(const Json &value) {
  std::string bytes;
  Json::to_cbor(value, bytes);
  return bytes;
}

static Json toJson(const std::optional<std::string> &text) {
  return text ? Json(*text) : Json();
}

static std::optional<std::string> toOptional(const Json &value) {
  return value.is_null() ? std::nullopt
                         : std::optional(value.get<std::string>());
}

static std::string encodeArrival(const Arrival &arrival) {
  const Barrier &barrier = arrival.barrier;
  return encode(Json::array({barrier.purpose, barrier.agreements, barrier.note,
                             barrier.sharesNotes, barrier.timeout->count(),
                             barrier.isPatient, toJson(arrival.failure)}));
}

static Arrival decodeArrival(const std::string &bytes) {
  Json fields = Json::from_cbor(bytes);
  return {{fields.at(0), fields.at(1), fields.at(2), fields.at(3),
           Seconds(fields.at(4).get<double>()), fields.at(5)},
          toOptional(fields.at(6))};
}

static std::string encodeOutcome(const Outcome &outcome) {
  return encode(
      Json::array({toJson(outcome.failure), outcome.isLost,
                   outcome.sharesNotes ? Json(outcome.notes) : Json::array()}));
}

static Outcome decodeOutcome(const std::string &bytes) {
  Json fields = Json::from_cbor(bytes);
  return {toOptional(fields.at(0)), fields.at(1), fields.at(2)};
}

BarrierProtocol::BarrierProtocol(Rendezvous &rendezvous, const Launch &launch)
    : rendezvous(rendezvous), launch(launch), mailbox(rendezvous) {
  if (launch.rank == 0)
    coordinator.emplace(launch.size);
}

void BarrierProtocol::send(int64_t firstRank, int64_t endRank, Tag tag,
                           std::string text) {
  auto shared = std::make_shared<const std::string>(std::move(text));
  for (int64_t rank = firstRank; rank < endRank; ++rank)
    mailbox.send(rank, static_cast<int>(tag), shared);
}

void BarrierProtocol::arrive(const Arrival &arrival) {
  ownArrival = {arrival.getPatience()};
  if (arrival.failure)
    ownArrival->failure = blameRank(launch.rank, *arrival.failure);
  coordinatorLastHeard = Clock::now();
  send(0, 1, Tag::Arrival, encodeArrival(arrival));
}

std::optional<Outcome> BarrierProtocol::takeOutcome() {
  if (outcome) {
    ownArrival.reset();
    return std::exchange(outcome, std::nullopt);
  }
  if (!coordinator && !loss &&
      Clock::now() - coordinatorLastHeard > ownArrival->patience)
    lose(describeSilence({0}, ownArrival->failure));
  if (loss)
    return Outcome{loss, /*isLost=*/true};
  return std::nullopt;
}

void BarrierProtocol::poll() {
  if (loss)
    return;
  try {
    // Asked first, so that the peer's last letters are among those collected.
    std::optional<Rendezvous::Departure> departure = rendezvous.findDeparture();
    std::vector<Mailbox::Letter> letters = mailbox.collect();
    Clock::time_point now = Clock::now();
    for (const Mailbox::Letter &letter : letters)
      read(letter, now);
    if (coordinator && coordinator->isOpen())
      coordinate(now);
    if (departure && !loss)
      giveUpOn(*departure);
  } catch (const std::exception &error) {
    lose(blameRank(launch.rank, error.what()));
  }
}

void BarrierProtocol::read(const Mailbox::Letter &letter,
                           Clock::time_point now) {
  coordinatorLastHeard = now;
  switch (static_cast<Tag>(letter.tag)) {
  case Tag::Arrival:
    if (!coordinator->isOpen())
      lastRollCall = now;
    coordinator->admit(letter.peer, decodeArrival(letter.text), now);
    if (!alarm && coordinator->getFailure()) {
      alarm = coordinator->getFailure();
      send(1, launch.size, Tag::Alarm, *alarm);
    }
    return;
  case Tag::Answer:
    return coordinator->hear(letter.peer, now);
  case Tag::Call:
    if (!ownArrival)
      send(0, 1, Tag::Answer);
    return;
  case Tag::Alarm:
    alarm = letter.text;
    return;
  case Tag::Outcome:
    alarm.reset();
    outcome = decodeOutcome(letter.text);
    if (outcome->isLost)
      lose(*outcome->failure);
    return;
  case Tag::Loss:
    return lose(letter.text);
  }
}

void BarrierProtocol::giveUpOn(const Rendezvous::Departure &departure) {
  const auto &[peer, reason] = departure;
  lose(reason ? blameRank(peer, *reason) : describeSilence({peer}, alarm));
  if (coordinator)
    send(1, launch.size, Tag::Loss, *loss);
}

void BarrierProtocol::coordinate(Clock::time_point now) {
  coordinator->hear(0, now);
  if (std::optional<Outcome> decided = coordinator->decide(now)) {
    send(1, launch.size, Tag::Outcome, encodeOutcome(*decided));
    alarm.reset();
    outcome = std::move(decided);
    if (outcome->isLost)
      lose(*outcome->failure);
  } else if (now - lastRollCall > rollCallPeriod) {
    lastRollCall = now;
    send(1, launch.size, Tag::Call);
  }
}

} // namespace suffuse::runtime
