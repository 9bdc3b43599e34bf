//===- ProcessGroup.cpp - A job, over any rendezvous ----------------------===//

#include "lib/Runtime/Job/ProcessGroup.h"

#include "lib/Support/Fail.h"

#include <sched.h>
#include <unistd.h>

#include <array>
#include <utility>

namespace suffuse::runtime {

using namespace std::chrono_literals;

/// How often the job's thread polls while tensors travel, and otherwise.
constexpr Seconds busyPeriod = 1ms, idlePeriod = 10ms;
/// A poll that takes this long has moved data, and more may be waiting.
constexpr Seconds fruitfulPoll = 20us;
constexpr int mostPollsInARow = 32;

void ProcessGroup::join(Seconds timeout) {
  jobTimeout = timeout;
  if (!threadEnded.valid())
    start();
  if (failedStart)
    throw JobError(*failedStart);
}

void ProcessGroup::start() {
  try {
    std::promise<void> started, ended;
    std::future<void> hasStarted = started.get_future();
    threadEnded = ended.get_future();
    std::thread(&ProcessGroup::serve, this, std::move(started),
                std::move(ended))
        .detach();
    if (!becomesReady(hasStarted, jobTimeout))
      fail("rank {} waited {:g} s for {} to start on all {} processes",
           launch.rank, getTimeout().count(), rendezvous->getName(),
           launch.size);
    hasStarted.get();
    findNeighbours();
  } catch (const std::exception &error) {
    std::scoped_lock lock(mutex);
    failedStart = error.what();
  }
}

void ProcessGroup::findNeighbours() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  host = name.data();
  // Room for 8,192 cores, of which the unused end does not travel.
  std::array<cpu_set_t, 8> cores{};
  sched_getaffinity(0, sizeof cores, cores.data());
  std::string mask(reinterpret_cast<const char *>(cores.data()), sizeof cores);
  mask.erase(mask.find_last_not_of('\0') + 1);

  std::string prefix = host + '\n';
  std::vector<std::string> notes = await(
      {.purpose = "join the job", .note = prefix + mask, .sharesNotes = true});
  for (int64_t rank = 0; rank < launch.size; ++rank) {
    if (!notes[rank].starts_with(prefix))
      continue;
    hostRanks.push_back(rank);
    localRank += rank < launch.rank;
    coreSharers += notes[rank] == notes[launch.rank];
  }
}

//===----------------------------------------------------------------------===//
// The job's thread
//===----------------------------------------------------------------------===//

void ProcessGroup::serve(std::promise<void> started, std::promise<void> ended) {
  try {
    rendezvous->connect([this] {
      std::scoped_lock lock(mutex);
      isEnded = true;
    });
    std::scoped_lock lock(mutex);
    protocol.emplace(*rendezvous, launch);
  } catch (...) {
    return started.set_exception(std::current_exception());
  }
  started.set_value();
  pollUntilLeft();
  std::unique_lock lock(mutex);
  bool disconnects = hasLeft && !isEnded;
  lock.unlock();
  if (disconnects)
    rendezvous->disconnect();
  ended.set_value();
}

void ProcessGroup::pollUntilLeft() {
  std::unique_lock lock(mutex);
  // Once the job is lost, nothing may write to buffers that were given up.
  while (!hasLeft && !isEnded && !failedStart && !protocol->getLoss()) {
    for (int i = 0; i < mostPollsInARow; ++i) {
      Clock::time_point begin = Clock::now();
      protocol->poll();
      if (messageCount == 0 || Clock::now() - begin < fruitfulPoll)
        break;
    }
    bool isBusy = messageCount > 0 || Clock::now() - lastMessage.load() < 1s;
    leaving.wait_for(lock, isBusy ? busyPeriod : idlePeriod);
  }
}

void ProcessGroup::countMessages(int64_t change) {
  messageCount += change;
  lastMessage = Clock::now();
}

//===----------------------------------------------------------------------===//
// Barriers
//===----------------------------------------------------------------------===//

bool ProcessGroup::isLost() const {
  std::scoped_lock lock(mutex);
  return protocol->getLoss().has_value();
}

void ProcessGroup::lose(const std::string &reason) {
  std::scoped_lock lock(mutex);
  protocol->lose(reason);
}

void ProcessGroup::noteUnfinished(int64_t peer) {
  std::scoped_lock lock(mutex);
  unfinishedPeer = peer;
}

bool ProcessGroup::isAlarmed() const {
  std::scoped_lock lock(mutex);
  return protocol->getLoss() || protocol->getAlarm();
}

void ProcessGroup::checkForAlarm() const {
  std::scoped_lock lock(mutex);
  if (const std::optional<std::string> &loss = protocol->getLoss())
    throw JobError(*loss);
  if (const std::optional<std::string> &alarm = protocol->getAlarm())
    throw Error(*alarm);
}

Outcome ProcessGroup::attend(Arrival arrival) {
  std::scoped_lock oneAtATime(attending);
  Seconds timeout = arrival.barrier.timeout.value_or(jobTimeout);
  arrival.barrier.timeout = timeout;
  {
    std::scoped_lock lock(mutex);
    if (hasLeft || isEnded)
      throw JobError(
          fmt::format("this process has left its job, or has finalized {}",
                      rendezvous->getName()));
    if (!protocol->getLoss())
      protocol->arrive(arrival);
  }

  std::optional<Outcome> outcome;
  auto isDecided = [&] {
    std::scoped_lock lock(mutex);
    protocol->poll();
    outcome = protocol->takeOutcome();
    if (outcome && unfinishedPeer)
      protocol->lose(fmt::format("rank {} could not give up a message from "
                                 "rank {} after a failure",
                                 launch.rank, *unfinishedPeer));
    return outcome.has_value();
  };
  pollUntil(isDecided, {});
  if (outcome->failure)
    isDataStale = true;
  else if (std::exchange(isDataStale, false))
    renewDataChannel(timeout);
  return std::move(*outcome);
}

void ProcessGroup::renewDataChannel(Seconds timeout) {
  try {
    Rendezvous::Request request = rendezvous->renewDataChannel();
    if (!pollUntil([&] { return rendezvous->test(request, 0); },
                   {std::max(timeout, answerTime)}))
      fail("rank {} waited {:g} s for all ranks to start afresh", launch.rank,
           timeout.count());
  } catch (const Error &error) {
    lose(error.what());
    throw JobError(error.what());
  }
}

std::vector<std::string> ProcessGroup::await(const Barrier &barrier) {
  Outcome outcome = attend({barrier, std::nullopt});
  if (outcome.failure)
    throw JobError(*outcome.failure);
  return std::move(outcome.notes);
}

JobError ProcessGroup::shareFailure(const std::string &problem,
                                    std::optional<Seconds> timeout) {
  if (timeout && !(timeout->count() > 0))
    timeout.reset();
  return JobError(*attend({{.timeout = timeout}, problem}).failure);
}

void ProcessGroup::leave() {
  if (std::scoped_lock lock(mutex); hasLeft || isEnded)
    return;
  // A process that came for anything else has been told so, and comes again.
  Arrival arrival{{.purpose = "exit", .isPatient = true}, std::nullopt};
  for (Outcome outcome; (outcome = attend(arrival)).failure;)
    if (outcome.isLost)
      throw JobError(*outcome.failure);

  std::unique_lock lock(mutex);
  hasLeft = true;
  lock.unlock();
  leaving.notify_one();
  if (!becomesReady(threadEnded, std::max(getTimeout(), answerTime)))
    throw JobError(fmt::format("rank {} waited {:g} s for {} to shut down",
                               launch.rank, getTimeout().count(),
                               rendezvous->getName()));
}

} // namespace suffuse::runtime
