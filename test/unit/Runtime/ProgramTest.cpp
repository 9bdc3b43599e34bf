//===- ProgramTest.cpp - The public interface -----------------------------===//

#include "test/Paths.h"
#include "test/unit/Runtime/TestSupport.h"

#include <fmt/format.h>

#include <future>

using namespace suffuse;
using namespace suffuse::runtime;
using enum fb::Space;

static const Floats x = {1, 2, 3, 4, 5, 6};
static const Floats yAfterThreeSteps = {5, 7, 9, 11, 13, 15};

TEST(Program, RunsALoopForAnyNumberOfStepsAndThreads) {
  for (int64_t threads : {1, 2, 5}) {
    Program program = makeLoopBundle().load(threads);
    EXPECT_EQ(program.getInputs(), (std::vector<Port>{{"x", DType::F32, {6}}}));
    EXPECT_EQ(runOnce(program, {x}), yAfterThreeSteps);
    EXPECT_EQ(runOnce(program, {x}, {.steps = 1})[0], 2);
    CallCounters counters;
    EXPECT_EQ(runOnce(program, {x}, {.steps = 5}, &counters)[0], 12);
    EXPECT_EQ(counters.bytesSent, (Shape{72, 72}));
  }
}

TEST(Program, ReportsProgressFromStartToEnd) {
  Program program = makeLoopBundle().load();
  Shape seen;
  runOnce(program, {x}, {.steps = 9, .progress = [&](auto done, auto steps) {
                           EXPECT_EQ(steps, 9);
                           seen.push_back(done);
                           return true;
                         }});
  EXPECT_EQ(seen.front(), 0);
  EXPECT_EQ(seen.back(), 9);
  EXPECT_TRUE(std::ranges::is_sorted(seen));
}

TEST(Program, IsUsableAfterACallIsCancelledMidway) {
  TestBundle bundle = makeLoopBundle();
  bundle.ranks[1]->data = {1};
  bundle.appendLaunch(bundle.programs[1]->call.back()->action.AsLoop()->body,
                      "nap", 1, makeBuffer(RankData, 0, {2}));
  Program program = bundle.load();
  CallOptions options{.steps = maxSteps,
                      .progress = [](auto done, auto) { return done == 0; }};
  EXPECT_FAILS(runOnce(program, {x}, options), "cancelled");
  CallCounters counters;
  EXPECT_EQ(runOnce(program, {x}, {}, &counters), yAfterThreeSteps);
  EXPECT_EQ(counters.bytesSent, (Shape{48, 48}));
}

TEST(Program, TakesCallsFromSeveralThreads) {
  Program program = makeLoopBundle().load();
  auto callOften = [&](int64_t steps) {
    for (int i = 0; i < 50; ++i)
      EXPECT_EQ(runOnce(program, {x}, {.steps = steps})[0],
                2 + steps * (steps - 1) / 2);
  };
  std::future<void> other = std::async(std::launch::async, callOften, 4);
  callOften(7);
  other.get();
}

TEST(Program, KeepsTheCodeOfDifferentBundlesApart) {
  if (isTestingCuda())
    GTEST_SKIP() << "this is about kernels in host code";
  TestBundle tripling = makeLoopBundle();
  tripling.loadCode(paths::triplingKernels);
  {
    Program first = tripling.load(), second = makeLoopBundle().load();
    EXPECT_EQ(runOnce(first, {x}, {.steps = 1})[0], 3);
    EXPECT_EQ(runOnce(second, {x}, {.steps = 1})[0], 2);
  }
  // This reuses the descriptor of `first`, whose code cannot be unloaded.
  Program last = makeLoopBundle().load();
  EXPECT_EQ(runOnce(last, {x}, {.steps = 1})[0], 2);
}

TEST(Program, GivesKernelsTheSeed) {
  TestBundle bundle;
  TestBundle::addPort(bundle.outputs, "y", Sharding::replicated(Shape{2}));
  appendCopy(bundle.programs[0]->call, makeBuffer(Seed, 0, {2}),
             makeBuffer(Output, 0, {2}));
  Program program = bundle.load();
  for (uint64_t seed : {uint64_t{7}, UINT64_MAX - 1})
    EXPECT_EQ(copyAs<uint64_t>(runOnce(program, {}, {.seed = seed}))[0], seed);
}

TEST(Program, SharesLargeCopiesAmongThreads) {
  Shape shape = {401, 503};
  TestBundle bundle;
  TestBundle::addPort(bundle.inputs, "x", Sharding::replicated(shape));
  TestBundle::addPort(bundle.outputs, "y", Sharding::replicated(shape));
  int64_t bytes = countElements(shape) * sizeof(float);
  bundle.programs[0]->arena_bytes = 2 * bytes;
  InstructionList &call = bundle.programs[0]->call;
  appendCopy(call, makeBuffer(Input, 0, shape), makeArenaBuffer(0, shape));
  appendCopy(call, makeArenaBuffer(0, shape),
             makeArenaBuffer(bytes, shape, {1, 0}));
  appendCopy(call, makeArenaBuffer(bytes, shape, {1, 0}),
             makeBuffer(Output, 0, shape));
  Program program = bundle.load(3);
  Floats values = countUp(countElements(shape));
  EXPECT_TRUE(runOnce(program, {values}) == values);
}

TEST(Program, PlacesLargeStridedPartsOfInputsAndOutputs) {
  Mesh mesh({"h"}, {2});
  Shape shape = {3, 701, 801};
  Sharding columns = Sharding::replicated(shape);
  columns.dims[2] = {{0}, {{{0, 300}, {790, 801}}, {{300, 790}}}};
  TestBundle bundle(mesh);
  TestBundle::addPort(bundle.inputs, "x", columns);
  TestBundle::addPort(bundle.outputs, "y", columns);
  for (int64_t rank : {0, 1}) {
    Shape local = columns.getLocalShape(mesh, rank);
    appendCopy(bundle.programs[rank]->call, makeBuffer(Input, 0, local),
               makeBuffer(Output, 0, local));
  }
  Program program = bundle.load();
  Floats values = countUp(countElements(shape));
  EXPECT_TRUE(runOnce(program, {values}) == values);
}

TEST(Program, CopiesBetweenAnyOrdersOfManyDimensionsAtAnyElementSize) {
  Shape shape = {2, 3, 2, 2, 3, 2, 2, 4}, reversed = {7, 6, 5, 4, 3, 2, 1, 0};
  Floats values = countUp(2 * countElements(shape));
  for (fb::DType dtype :
       {fb::DType::Bool, fb::DType::F16, fb::DType::F32, fb::DType::F64}) {
    Shape flat = {countElements(shape) * getElementSize(dtype) / 4};
    TestBundle bundle;
    TestBundle::addPort(bundle.inputs, "x", Sharding::replicated(flat));
    TestBundle::addPort(bundle.outputs, "y", Sharding::replicated(flat));
    bundle.programs[0]->arena_bytes = 1 << 16;
    auto make = [&](fb::Space space, const Shape &order) {
      BufferPtr buffer = makeBuffer(space, 0, shape, order);
      buffer->dtype = dtype;
      return buffer;
    };
    appendCopy(bundle.programs[0]->call, make(Input, {}),
               make(Arena, reversed));
    appendCopy(bundle.programs[0]->call, make(Arena, reversed),
               make(Output, {}));
    Program program = bundle.load();
    Floats part(values.begin(), values.begin() + flat[0]);
    EXPECT_TRUE(runOnce(program, {part}) == part) << getName(dtype);
  }
}

TEST(Program, RefusesBadCalls) {
  Program program = makeLoopBundle().load();
  EXPECT_FAILS(runOnce(program, {}), "has 1 input, but was given 0");
  EXPECT_FAILS(runOnce(program, {{1}}), "'x' takes 24 bytes, but was given 4");
  EXPECT_FAILS(runOnce(program, {x}, {.steps = 0}), "from 1 to 1000000");
  EXPECT_FAILS(runOnce(program, {x}, {.timeout = {}}), "timeout");
  std::vector<std::byte> both(24);
  EXPECT_FAILS(program.run({both}, {both}), "shares memory");
  std::vector<std::byte> other(24);
  EXPECT_FAILS(program.run({{both, GpuPlace{.device = 99}}}, {other}),
               isTestingCuda()
                   ? "there is no GPU 99"
                   : "input 'x' is on a GPU, but the bundle is for the CPU");
}

TEST(Program, RefusesWhatItCannotLoad) {
  TestBundle bundle = makeLoopBundle();
  EXPECT_FAILS(bundle.load(0), "threads");
  bundle.programs[1]->arena_bytes = int64_t{1} << 50;
  EXPECT_FAILS(bundle.load(), isTestingCuda()
                                  ? " 1125899906842624 bytes"
                                  : "2 ranks need at least 1048576.0 GiB");
  bundle.programs[1]->arena_bytes = bundle.programs[0]->arena_bytes;
  bundle.kernels[0]->symbol = "absent";
  EXPECT_FAILS(bundle.load(), "'absent'");
  bundle.target = "tpu";
  EXPECT_FAILS(bundle.load(), "'tpu'");
  bundle.host_code = {1, 2, 3};
  EXPECT_FAILS(bundle.load(), "cannot load the bundle's code");
}

TEST(Program, PreparesAgainWhenWeightsChange) {
  TempFolder folder;
  Program program = makeWeightedBundle().load();
  EXPECT_FAILS(runOnce(program, {{1, 10}}), "weights have not been loaded");
  program.loadWeights(folder.write(
      "w", makeCheckpoint("F32", "[2, 4]", copyAs<uint8_t>(countUp(8)))));
  EXPECT_EQ(runOnce(program, {{1, 10}}), (Floats{80, 102, 124, 146}));

  std::vector<double> wide = {1, 2, 3, 4, 0, 0, 0, 1};
  program.loadWeights(folder.write(
      "w", makeCheckpoint("F64", "[2, 4]", copyAs<uint8_t>(wide))));
  EXPECT_EQ(runOnce(program, {{1, 10}}), (Floats{2, 4, 6, 28}));

  EXPECT_FAILS(program.loadWeights(folder.write("w", {})), "not a safetensors");
  EXPECT_EQ(runOnce(program, {{1, 10}}), (Floats{2, 4, 6, 28}));
}

TEST(Program, TakesWeightsFromMemory) {
  Program program = makeWeightedBundle().load();
  Floats values = countUp(8);
  std::span<const std::byte> bytes = std::as_bytes(std::span(values));
  program.setWeights({{{"w", DType::F32, {2, 4}}, bytes}});
  EXPECT_FAILS(program.setWeights({{{"w", DType::F64, {2, 4}}, bytes}}),
               "weight 'w' takes 64 bytes, but was given 32");
  EXPECT_FAILS(program.setWeights({}), "missing weight 'w'");
  EXPECT_EQ(runOnce(program, {{1, 10}}), (Floats{80, 102, 124, 146}));
}

TEST(Program, TakesReleasedMemoryAgain) {
  Program program = makeWeightedBundle().load();
  Floats values = countUp(8), product = {80, 102, 124, 146};
  WeightTensor weight{{"w", DType::F32, {2, 4}},
                      std::as_bytes(std::span(values))};
  program.release();
  program.setWeights({weight});
  program.release();
  EXPECT_EQ(runOnce(program, {{1, 10}}), product);
  program.release(Release::Everything);
  EXPECT_FAILS(runOnce(program, {{1, 10}}), "weights have not been loaded");
  EXPECT_FAILS(program.updateWeights({}), "missing weight 'w'");
  program.setWeights({weight});
  EXPECT_EQ(runOnce(program, {{1, 10}}), product);
}

TEST(Program, AnInputWithADefaultMayBeLeftOut) {
  TestBundle bundle = makeLoopBundle();
  bundle.inputs[0]->default_value = copyAs<uint8_t>(Floats(6, 1));
  Program program = bundle.load();
  EXPECT_TRUE(program.getInputs().empty());
  EXPECT_EQ(program.getOptionalInputs().at(0).name, "x");
  EXPECT_EQ(runOnce(program, {}), Floats(6, 5));

  Floats twos(6, 2);
  InputTensor given(std::as_bytes(std::span(twos)));
  EXPECT_EQ(runOnce(program, {}, {.optionalInputs = {{"x", given}}}),
            Floats(6, 10));
  EXPECT_FAILS(runOnce(program, {}, {.optionalInputs = {{"z", given}}}),
               "no optional input 'z'");
  EXPECT_FAILS(runOnce(program, {twos}), "has 0 inputs, but was given 1");
  bundle.inputs[0]->default_value.pop_back();
  EXPECT_FAILS(bundle.load(), "default does not have its size");
}

TEST(Program, NamesAllUnfitWeightsTogether) {
  TempFolder folder;
  TestBundle bundle = makeWeightedBundle();
  for (const char *name : {"a", "b", "a"})
    TestBundle::addPort(bundle.weights, name, Sharding::replicated(Shape{1}));
  Program program = bundle.load();
  EXPECT_EQ(program.getWeights().size(), 3);
  EXPECT_FAILS(program.loadWeights(folder.write(
                   "w", makeCheckpoint("F32", "[4, 2]", Bytes(32)))),
               "missing weights 'a', 'b'; weight 'w' should be f32[2, 4], but "
               "is f32[4, 2]");
  EXPECT_FAILS(program.loadWeights(folder.write(
                   "w", makeCheckpoint("I32", "[2, 4]", Bytes(32)))),
               "but is i32[2, 4]");
}
