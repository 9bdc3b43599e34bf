//===- ExchangeTest.cpp - Placing tensors and moving them between ranks ---===//

#include "test/unit/Runtime/TestSupport.h"

using namespace suffuse;
using namespace suffuse::runtime;
using enum fb::Space;

TEST(Exchange, CarriesAnyShardingToAnyOtherInAnyMemoryOrder) {
  for (int seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Mesh mesh = drawMesh(random);
    Shape shape = {draw(random, 1, 6), draw(random, 1, 6), draw(random, 1, 6)};
    Sharding from = drawSharding(random, mesh, shape);
    Sharding to = drawSharding(random, mesh, shape);
    TestBundle bundle(mesh);
    TestBundle::addPort(bundle.inputs, "x", from);
    TestBundle::addPort(bundle.outputs, "y", to);
    bundle.addExchange(fb::ExchangeKind::AllToAll, from, to);

    for (int64_t rank = 0; rank < mesh.getRankCount(); ++rank) {
      auto drawBuffer = [&](const Sharding &sharding, int64_t offset) {
        Shape order = {0, 1, 2};
        std::ranges::shuffle(order, random);
        return sharding.isHeldBy(mesh, rank)
                   ? makeArenaBuffer(offset, sharding.getLocalShape(mesh, rank),
                                     order)
                   : nullptr;
      };
      auto clone = [](const BufferPtr &buffer) {
        return buffer ? std::make_unique<fb::BufferT>(*buffer) : nullptr;
      };
      BufferPtr source = drawBuffer(from, 0), target = drawBuffer(to, 2048);
      InstructionList &call = bundle.programs[rank]->call;
      if (source)
        appendCopy(call, makeBuffer(Input, 0, source->shape), clone(source));
      appendExchange(call, 0, clone(source), clone(target));
      if (target)
        appendCopy(call, clone(target), makeBuffer(Output, 0, target->shape));
    }

    Program program = bundle.load();
    Shape bytes = countElementsSent(mesh, from, to);
    for (int64_t &count : bytes)
      count *= sizeof(float);
    Floats x = countUp(countElements(shape));
    for (int call = 0; call < 2; ++call, std::ranges::reverse(x)) {
      CallCounters counters;
      ASSERT_EQ(runOnce(program, {x}, {}, &counters), x);
      ASSERT_EQ(counters.bytesSent, bytes);
    }
  }
}

// Each round overwrites what the last one sent, so a rank that ran ahead of its
// peers, or a wake-up that was lost, would show.
TEST(Exchange, SevenRanksStayInStepWithSourcesInsideTargets) {
  constexpr int64_t rankCount = 7, rounds = 100;
  Mesh mesh({"h"}, {rankCount});
  Sharding split = splitRows(mesh, {rankCount});
  TestBundle bundle(mesh);
  TestBundle::addPort(bundle.inputs, "x", split);
  TestBundle::addPort(bundle.outputs, "y", split);
  bundle.addExchange(fb::ExchangeKind::AllGather, split,
                     Sharding::replicated(split.shape));
  for (int64_t rank = 0; rank < rankCount; ++rank) {
    auto slot = [](int64_t index) {
      return makeArenaBuffer(index % rankCount * sizeof(float), {1});
    };
    InstructionList &call = bundle.programs[rank]->call;
    appendCopy(call, makeBuffer(Input, 0, {1}), slot(rank));
    for (int64_t round = 0; round < rounds; ++round) {
      appendExchange(call, 0, slot(rank), makeArenaBuffer(0, {rankCount}));
      appendCopy(call, slot(rank + 1), slot(rank));
    }
    appendCopy(call, slot(rank), makeBuffer(Output, 0, {1}));
  }
  Program program = bundle.load();
  Floats expected = countUp(rankCount);
  std::ranges::rotate(expected, expected.begin() + rounds % rankCount);
  for (int call = 0; call < 10; ++call)
    ASSERT_EQ(runOnce(program, {countUp(rankCount)}), expected);
}

TEST(Exchange, RanksMayWaitInDifferentOrders) {
  TestBundle bundle = declareTwoGathers(1);
  for (int64_t rank : {0, 1}) {
    InstructionList &call = bundle.programs[rank]->call;
    appendExchange(call, 0, makeBuffer(Input, 0, {1}),
                   makeBuffer(Output, 0, {2}));
    appendExchange(call, 1, makeBuffer(Input, 0, {1}), makeArenaBuffer(0, {2}));
    std::swap(call[1], call[2]);
    if (rank == 1)
      std::swap(call[2], call[3]);
  }
  Program program = bundle.load();
  EXPECT_EQ(runOnce(program, {{4, 5}}), (Floats{4, 5}));
}

/// The loop bundle, but rank 1 never joins the exchange of a step.
static TestBundle makeStuckBundle() {
  TestBundle bundle = makeLoopBundle();
  bundle.programs[1]->call.pop_back();
  return bundle;
}

TEST(Exchange, DeadlineNamesWhoWaitedForWhomAndWhere) {
  Program program = makeStuckBundle().load();
  CallOptions options{.timeout = std::chrono::milliseconds(500)};
  EXPECT_FAILS(runOnce(program, {countUp(6)}, options),
               "rank 0 waited 0.5 s for rank 1 in all_gather #1 (axis \"h\", "
               "step 1 of 3, unet.mlir:41:8)");
}

TEST(Exchange, CancellingWakesAWaitingRank) {
  Program program = makeStuckBundle().load();
  int polls = 0;
  CallOptions options{
      .timeout = std::chrono::duration<double>(INFINITY),
      .progress = [&](int64_t, int64_t) { return ++polls < 2; }};
  EXPECT_FAILS(runOnce(program, {countUp(6)}, options), "cancelled");
}
