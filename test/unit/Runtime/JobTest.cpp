//===- JobTest.cpp - Two processes under mpirun, which run every test -----===//

#include "lib/Bundle/Format.h"
#include "lib/Runtime/Job/Requests.h"
#include "test/unit/Runtime/TestSupport.h"

#include <fstream>

using namespace suffuse;
using namespace suffuse::runtime;
using enum fb::Space;

static Job &getJob() { return *Job::join(Seconds(60)); }

namespace {
struct LeaveAtTheEnd : testing::Environment {
  void SetUp() override { ASSERT_TRUE(Job::join(Seconds(60))); }
  void TearDown() override { getJob().leave(); }
};
} // namespace

static const auto *const environment =
    testing::AddGlobalTestEnvironment(new LeaveAtTheEnd);

static Program loadOnJob(const TestBundle &bundle) {
  return Program::fromBytes(encodeBundle(bundle),
                            {.threads = 1, .job = &getJob()});
}

/// Two gathers of `x`, too large for MPI to buffer, of which rank `failing`
/// never joins the second. The ranks wait for them in different orders.
static TestBundle makeTwoGathers(int64_t half, int64_t failing = -1) {
  TestBundle bundle = declareTwoGathers(half);
  for (int64_t rank : {0, 1}) {
    bundle.programs[rank]->arena_bytes = 2 * half * sizeof(float);
    InstructionList &call = bundle.programs[rank]->call;
    appendExchange(call, 0, makeBuffer(Input, 0, {half}),
                   makeBuffer(rank == failing ? Output : Arena, 0, {2 * half}));
    if (rank == failing)
      continue;
    appendExchange(call, 1, makeBuffer(Input, 0, {half}),
                   makeBuffer(Output, 0, {2 * half}));
    std::swap(call[1], call[2]);
    if (rank == 1)
      std::swap(call[2], call[3]);
  }
  return bundle;
}

constexpr int64_t half = 100'000;

TEST(Job, ExchangesAreWaitedForInAnyOrder) {
  Program program = loadOnJob(makeTwoGathers(half));
  EXPECT_EQ(runOnce(program, {countUp(2 * half)}), countUp(2 * half));
}

TEST(Job, AnAbandonedMessageNeverReachesALaterCall) {
  Program stuck = loadOnJob(makeTwoGathers(half, /*failing=*/1));
  Program program = loadOnJob(makeTwoGathers(half));
  int polls = 0;
  CallOptions options{.progress = [&](int64_t, int64_t) {
    return getJob().getRank() == 1 || ++polls < 5;
  }};
  Floats stale(2 * half, -1);
  EXPECT_FAILS(runOnce(stuck, {stale}, options),
               "rank 0: the call was cancelled");
  EXPECT_EQ(runOnce(program, {countUp(2 * half)}), countUp(2 * half));
}

TEST(Job, TensorsAreWholeAtTheRootOrInParts) {
  Program program = loadOnJob(makeLoopBundle());
  int64_t rank = getJob().getRank();
  Floats x = {1, 2, 3, 4, 5, 6}, want = {5, 7, 9, 11, 13, 15};
  auto select = [&](const Floats &whole, Holding holding) {
    if (holding == Holding::Part)
      return Floats(whole.begin() + 3 * rank, whole.begin() + 3 * rank + 3);
    return holding == Holding::Root && rank != 0 ? Floats() : whole;
  };
  for (Holding in : {Holding::Whole, Holding::Root, Holding::Part}) {
    for (Holding out : {Holding::Whole, Holding::Root, Holding::Part}) {
      Floats given = select(x, in), got(select(want, out).size());
      program.run(
          {{std::as_bytes(std::span(given)), std::nullopt, in}},
          {{std::as_writable_bytes(std::span(got)), std::nullopt, out}});
      EXPECT_EQ(got, select(want, out));
    }
  }
  EXPECT_EQ(program.getInputParts()[0].ranges[0][0].first, 3 * rank);
  EXPECT_FAILS(runOnce(program, {countUp(6 - rank)}),
               "rank 1: input 'x' takes 24 bytes, but was given 20");
  EXPECT_EQ(runOnce(program, {x}), want);
}

TEST(Job, ProgramsShareASessionThroughAFailure) {
  Session session({.threads = 1, .job = &getJob()});
  Program stuck =
      session.loadBytes(encodeBundle(makeTwoGathers(half, /*failing=*/1)));
  Program program = session.loadBytes(encodeBundle(makeTwoGathers(half)));
  EXPECT_EQ(runOnce(program, {countUp(2 * half)}), countUp(2 * half));
  EXPECT_FAILS(runOnce(stuck, {countUp(2 * half)}, {.timeout = Seconds(1)}),
               "waited");
  EXPECT_EQ(runOnce(program, {countUp(2 * half)}), countUp(2 * half));
}

// Over TCP, only the sender's calls of MPI can move its message.
TEST(Job, AMessageTravelsWhileItsSenderIsBusy) {
  TempFolder folder;
  std::string receipt =
      getJob().await({.note = folder / "receipt", .sharesNotes = true})[0];
  std::vector<std::byte> bytes(32 << 20);
  Requests requests(getJob().getGroup());
  WaitLimit limit{Seconds(30)};
  if (getJob().getRank() == 0) {
    requests.send(1, 0, bytes);
    EXPECT_TRUE(
        pollUntil([&] { return std::filesystem::exists(receipt); }, limit));
  } else {
    requests.receive(0, 0, bytes);
  }
  EXPECT_FALSE(requests.wait(limit, /*maySpin=*/false));
  std::ofstream(receipt) << "received";
  getJob().await({});
}
