//===- BundleTest.cpp - The container, its validation and the report ------===//

#include "lib/Bundle/Format.h"
#include "lib/Report/Report.h"
#include "test/unit/Runtime/TestSupport.h"

#include <nlohmann/json.hpp>

using namespace suffuse;
using namespace suffuse::runtime;

TEST(Format, RoundTrips) {
  Bytes bytes = encodeBundle(makeLoopBundle());
  EXPECT_EQ(encodeBundle(*decodeBundle(bytes)), bytes);
}

TEST(Format, NamesEachKindOfDamage) {
  const Bytes good = encodeBundle(makeLoopBundle());
  EXPECT_FAILS(decodeBundle({}), "not a Suffuse bundle");
  EXPECT_FAILS(decodeBundle(Bytes(100, 'x')), "not a Suffuse bundle");
  for (size_t size : {size_t{3}, size_t{31}, size_t{32}, good.size() - 1})
    EXPECT_FAILS(decodeBundle(std::span(good).first(size)), "truncated");

  Bytes altered = good, longer = good, newer = good;
  altered[good.size() / 2] ^= 1;
  longer.push_back(0);
  newer[8] = 3;
  EXPECT_FAILS(decodeBundle(altered), "altered");
  EXPECT_FAILS(decodeBundle(longer), "altered");
  EXPECT_FAILS(decodeBundle(newer), "newer format 3");
}

TEST(Format, RefusesAnotherProcessor) {
  TestBundle bundle;
  bundle.host_features = {"a-feature-of-the-future"};
  EXPECT_NO_THROW(decodeBundle(encodeBundle(bundle)));
#ifdef __x86_64__
  // No processor has both.
  bundle.host_features = {"xop", "avx512f"};
  EXPECT_FAILS(decodeBundle(encodeBundle(bundle)), "this one lacks");
#endif
  bundle.host_architecture = "riscv64";
  EXPECT_FAILS(decodeBundle(encodeBundle(bundle)), "it is for riscv64");
}

TEST(Format, RefusesWhatIsInconsistent) {
  TestBundle bundle = makeLoopBundle();
  auto getAction = [&](int index) -> auto & {
    return bundle.programs[1]->call[index]->action;
  };
  auto expectRefused = [&](std::string_view message) {
    EXPECT_FAILS(decodeBundle(encodeBundle(bundle)), message);
    bundle = makeLoopBundle();
  };
  auto emptyAllShards = [](fb::PartitionT &partition) {
    std::ranges::fill(partition.ends, 0);
  };
  bundle.mesh->ranks = {0, 0};
  expectRefused("does not hold each rank once");
  bundle.ranks[0]->program = 2;
  expectRefused("there is no program 2");
  bundle.inputs[0]->sharding.reset();
  expectRefused("a sharding is missing");
  emptyAllShards(*bundle.outputs[0]->sharding->dims[0]);
  expectRefused("no rank holds some part of an output");
  emptyAllShards(*bundle.exchanges[0]->from->dims[0]);
  expectRefused("wants elements that no rank holds");
  bundle.exchanges[0]->to->dims[0]->ends.back() += 1;
  expectRefused("a shard lies outside its list of intervals");
  bundle.exchanges[0]->kind = fb::ExchangeKind::LocalSlice;
  expectRefused("a local slice needs elements from another rank");
  getAction(0).AsLaunch()->kernel = -1;
  expectRefused("there is no kernel -1 (rank 1)");
  getAction(0).AsLaunch()->buffers[0]->offset = 4;
  expectRefused("12 bytes at offset 4 exceeds the 12 bytes of its Input space");
  getAction(0).AsLaunch()->buffers[0]->strides = {INT64_MAX};
  expectRefused("too large");
  getAction(1).AsStart()->target->shape = {5};
  expectRefused("not this rank's part");
  getAction(2).AsWait()->exchange = 1;
  expectRefused("without being started");
  getAction(3).Reset();
  expectRefused("unknown kind");
  getAction(4).AsLoop()->body.back()->action.AsIf()->column = 2;
  expectRefused("column");
  std::swap(bundle.programs[0]->prepare, bundle.programs[0]->call);
  expectRefused("the prepare part uses an input");

  auto expectRefusedOnCuda = [&](std::string_view message) {
    bundle.target = "cuda";
    expectRefused(message);
  };
  bundle.device_architecture = "sm_9x";
  expectRefusedOnCuda("'sm_9x' is not a GPU architecture");
  bundle.ptx.clear();
  expectRefusedOnCuda("no PTX");
  bundle.kernels[0]->threads = 1025;
  expectRefusedOnCuda("blocks, threads or shared memory are out of range");
  bundle.exchanges[0]->wire_order.clear();
  expectRefusedOnCuda("wire order");
}

TEST(Format, RefusesALibraryCallThatIsNotOfItsKind) {
  auto expectRefused = [](const auto &spoil, std::string_view message) {
    fb::LibraryCallT call =
        makeProduct(fb::CallKind::Matmul, makeArenaBuffer(0, {1, 2, 2}),
                    makeArenaBuffer(0, {1, 2, 2}), nullptr,
                    makeArenaBuffer(64, {1, 2, 2}), false);
    spoil(call);
    TestBundle bundle;
    append(bundle.programs[0]->call, std::move(call));
    EXPECT_FAILS(decodeBundle(encodeBundle(bundle)), message);
  };
  expectRefused([](auto &call) { call.inputs.pop_back(); }, "too few");
  expectRefused([](auto &call) { call.inputs[0]->shape[1] = 0; }, "empty");
  expectRefused([](auto &call) { call.kind = fb::CallKind::Conv; },
                "lacks its strides");
  expectRefused([](auto &call) { call.kind = static_cast<fb::CallKind>(200); },
                "unknown kind");
}

TEST(Report, CountsLoopsAndBranches) {
  EXPECT_EQ(nlohmann::json::parse(makeReport(makeLoopBundle(), 5)), R"({
    "bytes_sent": [72, 72], "flops": [0, 0], "kernels": 5, "products": [],
    "kernel_bytes": [0, 0], "workspace_bytes": [0, 0],
    "arena_bytes": [4096, 4096], "peak_bytes": [4096, 4096],
    "collectives": [{"kind": "all_gather", "axes": ["h"], "bytes": 24,
                     "count": 1, "in_loop": false, "reason": "a test",
                     "location": "unet.mlir:41:8"},
                    {"kind": "all_gather", "axes": ["h"], "bytes": 24,
                     "count": 5, "in_loop": true, "reason": "a test",
                     "location": "unet.mlir:41:8"}]})"_json);
  EXPECT_EQ(nlohmann::json::parse(makeReport(makeLoopBundle()))["kernels"], 3);
}

TEST(Report, CountsWorkAndWeightsButNotLocalSlices) {
  Mesh mesh({"h"}, {2});
  TestBundle bundle(mesh);
  Sharding split = splitRows(mesh, {5});
  TestBundle::addPort(bundle.weights, "w", split);
  bundle.addExchange(fb::ExchangeKind::LocalSlice,
                     Sharding::replicated(split.shape), split);
  appendExchange(bundle.programs[0]->call, 0, makeArenaBuffer(0, {5}),
                 makeArenaBuffer(64, {3}));
  append(bundle.programs[0]->call,
         makeProduct(fb::CallKind::Matmul, makeArenaBuffer(0, {2, 3, 5}),
                     makeArenaBuffer(0, {2, 5, 7}), nullptr,
                     makeArenaBuffer(0, {2, 3, 7}), false));
  append(bundle.programs[1]->call,
         makeConv(makeArenaBuffer(0, {1, 2, 12}), makeArenaBuffer(0, {4, 2, 3}),
                  nullptr, makeArenaBuffer(0, {1, 4, 10}), {}, false));

  EXPECT_EQ(nlohmann::json::parse(makeReport(bundle)), R"({
    "bytes_sent": [0, 0], "flops": [420, 480], "kernels": 1,
    "products": [{"kind": "conv", "by": "library", "dtype": "f32",
                  "flops": 480}],
    "kernel_bytes": [0, 0], "workspace_bytes": [0, 0],
    "arena_bytes": [4096, 4096],
    "peak_bytes": [4108, 4104], "collectives": []})"_json);
  EXPECT_FAILS(makeReport(bundle, 4), "cannot be set");
}
