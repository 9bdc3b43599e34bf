//===- SessionTest.cpp - Programs that share ranks and weights ------------===//

#include "lib/Bundle/Format.h"
#include "test/unit/Runtime/TestSupport.h"

using namespace suffuse;
using namespace suffuse::runtime;

static const Floats x = {1, 2, 3, 4, 5, 6}, y = {5, 7, 9, 11, 13, 15};
static const Floats product = {80, 102, 124, 146};

namespace {
/// A value of `w`, which counts how often it is read.
struct CountedWeight {
  WeightTensor lend(std::string identity) {
    return {
        .port = {"w", DType::F32, {2, 4}},
        .read =
            [this](int64_t offset, std::span<std::byte> into) {
              ++reads;
              std::ranges::copy(
                  std::as_bytes(std::span(values)).subspan(offset, into.size()),
                  into.begin());
            },
        .identity = std::move(identity)};
  }

  Floats values = countUp(8);
  std::atomic<int> reads = 0;
};
} // namespace

TEST(Session, ProgramsTakeTurnsAndOutliveIt) {
  std::optional<Session> session(LoadOptions{.threads = 1});
  Program first = session->loadBytes(encodeBundle(makeLoopBundle()));
  Program second = session->loadBytes(encodeBundle(makeLoopBundle()));
  EXPECT_FAILS(session->loadBytes(encodeBundle(TestBundle())),
               "but its session has 2");
  session.reset();
  for (int i = 0; i < 3; ++i) {
    EXPECT_EQ(runOnce(first, {x}), y);
    EXPECT_EQ(runOnce(second, {x}), y);
  }
}

TEST(Session, AFailedCallLeavesTheOtherProgramsUsable) {
  Session session({.threads = 1});
  Program first = session.loadBytes(encodeBundle(makeLoopBundle()));
  Program second = session.loadBytes(encodeBundle(makeLoopBundle()));
  EXPECT_EQ(runOnce(second, {x}), y);
  EXPECT_FAILS(
      runOnce(first, {x}, {.progress = [](auto, auto) { return false; }}),
      "cancelled");
  EXPECT_EQ(runOnce(second, {x}), y);
  EXPECT_EQ(runOnce(first, {x}), y);
}

TEST(Session, AProgramMayEndWithinTheCallOfAnother) {
  Session session({.threads = 1});
  Program first = session.loadBytes(encodeBundle(makeLoopBundle()));
  std::optional second = session.loadBytes(encodeBundle(makeLoopBundle()));
  auto endSecond = [&](auto, auto) {
    second.reset();
    return true;
  };
  EXPECT_EQ(runOnce(first, {x}, {.progress = endSecond}), y);
}

TEST(Session, AValueIsHeldOnceAndUpdatedForOneProgram) {
  Session session({.threads = 1});
  Program first = session.loadBytes(encodeBundle(makeWeightedBundle()));
  Program second = session.loadBytes(encodeBundle(makeWeightedBundle()));
  CountedWeight old, zeros{Floats(8)};
  first.setWeights({old.lend("old")});
  int reads = old.reads;
  second.setWeights({old.lend("old")});
  EXPECT_EQ(old.reads, reads);

  first.updateWeights({zeros.lend("zeros")});
  EXPECT_EQ(runOnce(first, {{1, 10}}), Floats(4));
  EXPECT_EQ(runOnce(second, {{1, 10}}), product);
  // Now that it alone has that memory, it may use it for another value.
  second.updateWeights({zeros.lend("")});
  first.updateWeights({old.lend("old")});
  EXPECT_EQ(runOnce(first, {{1, 10}}), product);
  EXPECT_EQ(runOnce(second, {{1, 10}}), Floats(4));
}

TEST(Session, AnUpdateMayLeaveWeightsOut) {
  TestBundle bundle = makeWeightedBundle();
  TestBundle::addPort(bundle.weights, "other", Sharding::replicated(Shape{1}));
  Program program = bundle.load();
  CountedWeight weight;
  float number = 1;
  WeightTensor other{{"other", DType::F32, {1}},
                     std::as_bytes(std::span(&number, 1))};
  EXPECT_FAILS(program.updateWeights({other}), "missing weight 'w'");
  program.setWeights({weight.lend(""), other});
  program.updateWeights({other});
  other.port.name = "another";
  EXPECT_FAILS(program.updateWeights({other}), "unused key 'another'");
  EXPECT_EQ(runOnce(program, {{1, 10}}), product);
}

TEST(Session, LoadsOneFileForAllItsPrograms) {
  TempFolder folder;
  Session session({.threads = 1});
  Program first = session.loadBytes(encodeBundle(makeWeightedBundle()));
  Program second = session.loadBytes(encodeBundle(makeWeightedBundle()));
  for (const Floats &values : {Floats(8), countUp(8)})
    session.loadWeights(folder.write(
        "w", makeCheckpoint("F32", "[2, 4]", copyAs<uint8_t>(values))));
  EXPECT_EQ(runOnce(first, {{1, 10}}), product);
  EXPECT_EQ(runOnce(second, {{1, 10}}), product);
}
