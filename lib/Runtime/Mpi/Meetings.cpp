//===- Meetings.cpp - One process's part in the meetings of a job ---------===//

#include "lib/Runtime/Mpi/Meetings.h"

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
  const Meeting &meeting = arrival.meeting;
  return encode(Json::array({meeting.purpose, meeting.terms, meeting.note,
                             meeting.sharesNotes, meeting.timeout->count(),
                             meeting.isPatient, toJson(arrival.failure)}));
}

static Arrival decodeArrival(const std::string &bytes) {
  Json fields = Json::from_cbor(bytes);
  return {{fields.at(0), fields.at(1), fields.at(2), fields.at(3),
           Seconds(fields.at(4).get<double>()), fields.at(5)},
          toOptional(fields.at(6))};
}

static std::string encodeVerdict(const Verdict &verdict) {
  return encode(
      Json::array({toJson(verdict.failure), verdict.isLost,
                   verdict.sharesNotes ? Json(verdict.notes) : Json::array()}));
}

static Verdict decodeVerdict(const std::string &bytes) {
  Json fields = Json::from_cbor(bytes);
  return {toOptional(fields.at(0)), fields.at(1), fields.at(2)};
}

Meetings::Meetings(MpiComm communicator, const Launch &launch)
    : launch(launch), mailbox(communicator) {
  if (launch.rank == 0)
    chair.emplace(launch.size);
}

void Meetings::send(int64_t firstRank, int64_t endRank, Tag tag,
                    std::string text) {
  auto shared = std::make_shared<const std::string>(std::move(text));
  for (int64_t rank = firstRank; rank < endRank; ++rank)
    mailbox.send(rank, static_cast<int>(tag), shared);
}

void Meetings::arrive(const Arrival &arrival) {
  attendance = {arrival.getPatience()};
  if (arrival.failure)
    attendance->failure = blameRank(launch.rank, *arrival.failure);
  chairLastHeard = Clock::now();
  send(0, 1, Tag::Arrival, encodeArrival(arrival));
}

std::optional<Verdict> Meetings::takeVerdict() {
  if (verdict) {
    attendance.reset();
    return std::exchange(verdict, std::nullopt);
  }
  if (!chair && !loss && Clock::now() - chairLastHeard > attendance->patience)
    lose(describeSilence({0}, attendance->failure));
  if (loss)
    return Verdict{loss, /*isLost=*/true};
  return std::nullopt;
}

void Meetings::poll() {
  if (loss)
    return;
  try {
    std::vector<Mailbox::Letter> letters = mailbox.collect();
    Clock::time_point now = Clock::now();
    for (const Mailbox::Letter &letter : letters)
      read(letter, now);
    if (chair && chair->isOpen())
      preside(now);
  } catch (const std::exception &error) {
    lose(blameRank(launch.rank, error.what()));
  }
}

void Meetings::read(const Mailbox::Letter &letter, Clock::time_point now) {
  chairLastHeard = now;
  switch (static_cast<Tag>(letter.tag)) {
  case Tag::Arrival:
    if (!chair->isOpen())
      lastRollCall = now;
    chair->admit(letter.peer, decodeArrival(letter.text), now);
    if (!alarm && chair->getFailure()) {
      alarm = chair->getFailure();
      send(1, launch.size, Tag::Alarm, *alarm);
    }
    return;
  case Tag::Answer:
    return chair->hear(letter.peer, now);
  case Tag::Call:
    if (!attendance)
      send(0, 1, Tag::Answer);
    return;
  case Tag::Alarm:
    alarm = letter.text;
    return;
  case Tag::Verdict:
    alarm.reset();
    verdict = decodeVerdict(letter.text);
    if (verdict->isLost)
      lose(*verdict->failure);
    return;
  }
}

void Meetings::preside(Clock::time_point now) {
  chair->hear(0, now);
  if (std::optional<Verdict> decided = chair->decide(now)) {
    send(1, launch.size, Tag::Verdict, encodeVerdict(*decided));
    alarm.reset();
    verdict = std::move(decided);
    if (verdict->isLost)
      lose(*verdict->failure);
  } else if (now - lastRollCall > rollCallPeriod) {
    lastRollCall = now;
    send(1, launch.size, Tag::Call);
  }
}

} // namespace suffuse::runtime
