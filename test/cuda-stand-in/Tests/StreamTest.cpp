//===- StreamTest.cpp - Order between streams, and graphs -----------------===//

#include "test/cuda-stand-in/Tests/Support.h"

#include <nlohmann/json.hpp>

#include <thread>

using namespace suffuse::standin;

namespace {

constexpr const char *unordered = "on another stream, with no event";

float *allocatePinned() {
  void *pointer = nullptr;
  EXPECT_OK(cuMemAllocHost(&pointer, sizeof(float)));
  return static_cast<float *>(pointer);
}

TEST(Stream, SharesAnArenaByteByByte) {
  Gpu gpu;
  CUstream side = gpu.createStream();
  CUdeviceptr arena = gpu.upload(Floats(4));
  EXPECT_OK(cuMemsetD8Async(arena, 1, 3, gpu.stream));
  EXPECT_OK(cuMemsetD8Async(arena + 3, 2, 1, side));
  // Two readers do not conflict.
  EXPECT_OK(cuMemcpyDtoDAsync(arena + 8, arena + 4, 4, gpu.stream));
  EXPECT_OK(cuMemcpyDtoDAsync(arena + 12, arena + 4, 4, side));
  EXPECT_OK(cuStreamWaitEvent(gpu.stream, gpu.record(side), 0));
  EXPECT_EQ(gpu.download<uint32_t>(arena, 4)[0], 0x02010101);
}

TEST(Stream, TheHostOrdersWhatItHasSeenFinish) {
  Gpu gpu;
  CUstream side = gpu.createStream();
  CUdeviceptr data = gpu.allocate(1);
  EXPECT_OK(cuMemsetD8Async(data, 1, 1, side));
  EXPECT_OK(cuEventQuery(gpu.record(side)));
  EXPECT_EQ(gpu.download<uint8_t>(data, 1)[0], 1);
}

TEST(Stream, ResultsArriveOnlyWhenTheHostWaits) {
  Gpu gpu;
  float *result = allocatePinned();
  EXPECT_OK(cuMemcpyDtoHAsync(result, gpu.upload({3}), 4, gpu.stream));
  EXPECT_NE(*result, 3);
  EXPECT_OK(cuEventSynchronize(gpu.record(gpu.stream)));
  EXPECT_EQ(*result, 3);
  EXPECT_OK(cuMemFreeHost(result));
}

TEST(StreamFault, UnorderedUses) {
  expectFault(std::string("copyStrided.*reads.*cuMemsetD8Async writes ") +
                  unordered,
              [](Gpu &gpu) {
                CUdeviceptr data = gpu.upload(Floats(64));
                cuMemsetD8Async(data + 255, 0, 1, gpu.createStream());
                gpu.run("copyStrided", {1, 64}, data, gpu.allocate(256), 1, 1);
              });
  expectFault(std::string("writes.*copyStrided reads ") + unordered,
              [](Gpu &gpu) {
                CUdeviceptr data = gpu.upload({1});
                gpu.launch(gpu.getKernel("copyStrided"), {}, data,
                           gpu.allocate(4), 1, 1);
                cuMemsetD8Async(data, 0, 1, gpu.createStream());
              });
}

TEST(StreamFault, APageableUploadMayOutliveItsCall) {
  expectFault(std::string("cuMemcpyHtoD writes ") + unordered, [](Gpu &gpu) {
    CUdeviceptr data = gpu.allocate(4);
    float value = 1;
    cuMemcpyHtoD(data, &value, 4);
    gpu.download(data, 1);
  });
}

TEST(StreamFault, APinnedSourceIsReusedTooEarly) {
  expectFault("changed the pinned source", [](Gpu &gpu) {
    float *staging = allocatePinned();
    *staging = 1;
    cuMemcpyHtoDAsync(gpu.allocate(4), staging, 4, gpu.stream);
    *staging = 2;
  });
}

TEST(Graph, ReplaysAForkAndAJoinWithFrozenArguments) {
  nlohmann::json counters = count([](Gpu &gpu) {
    CUstream side = gpu.createStream();
    CUfunction scale = gpu.getKernel("scaleVectors");
    CUdeviceptr data = gpu.upload({1, 2, 3, 4}), scaled = gpu.allocate(16);
    CUgraphExec graph = gpu.capture([&] {
      EXPECT_OK(gpu.launch(scale, {}, data, scaled, 2.0f, 1));
      EXPECT_OK(cuStreamWaitEvent(side, gpu.record(gpu.stream), 0));
      CUstreamCaptureStatus status;
      EXPECT_OK(cuStreamIsCapturing(side, &status));
      EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
      EXPECT_OK(cuMemcpyDtoDAsync(data, scaled, 16, side));
      EXPECT_OK(cuStreamWaitEvent(gpu.stream, gpu.record(side), 0));
    });
    for (int step = 0; step < 3; ++step)
      EXPECT_OK(cuGraphLaunch(graph, gpu.stream));
    EXPECT_OK(cuGraphExecDestroy(graph));
    EXPECT_EQ(gpu.download(data, 4), (Floats{8, 16, 24, 32}));
  });
  EXPECT_EQ(counters["graph_launches"], 3);
  EXPECT_EQ(counters["kernels"]["scaleVectors"]["launches"], 3);
}

TEST(Graph, AThreadLocalCaptureLeavesOtherThreadsFree) {
  Gpu gpu;
  gpu.capture(
      [] { std::jthread([] { EXPECT_NE(Gpu().upload({1}), 0); }).join(); });
}

TEST(Graph, AnotherThreadThatSynchronisesSpoilsACapture) {
  Gpu gpu;
  CUdeviceptr data = gpu.upload({1});
  EXPECT_OK(
      cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  std::jthread([&] {
    EXPECT_OK(cuCtxSetCurrent(gpu.context));
    EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }).join();
  EXPECT_EQ(cuMemsetD8Async(data, 0, 4, gpu.stream),
            CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  CUgraph graph = nullptr;
  EXPECT_EQ(cuStreamEndCapture(gpu.stream, &graph),
            CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  EXPECT_EQ(gpu.download(data, 1), Floats{1});
}

TEST(GraphFault, BranchesConflict) {
  expectFault(unordered, [](Gpu &gpu) {
    CUstream side = gpu.createStream();
    CUdeviceptr data = gpu.allocate(4);
    cuGraphLaunch(gpu.capture([&] {
      cuStreamWaitEvent(side, gpu.record(gpu.stream), 0);
      cuMemsetD8Async(data, 0, 4, side);
      cuMemsetD8Async(data, 1, 4, gpu.stream);
      cuStreamWaitEvent(gpu.stream, gpu.record(side), 0);
    }),
                  gpu.stream);
  });
}

TEST(GraphFault, AForkIsNotJoined) {
  expectFault("not joined", [](Gpu &gpu) {
    CUstream side = gpu.createStream();
    CUdeviceptr data = gpu.allocate(4);
    gpu.capture([&] {
      cuStreamWaitEvent(side, gpu.record(gpu.stream), 0);
      cuMemsetD8Async(data, 0, 4, side);
    });
  });
}

TEST(GraphFault, IllegalCallsDuringCapture) {
  using Call = std::function<void(Gpu &, CUdeviceptr, CUevent)>;
  for (const auto &[pattern, call] : std::map<std::string, Call>{
           {"cuMemAlloc: illegal during capture",
            [](Gpu &gpu, auto, auto) { gpu.allocate(1); }},
           {"cuStreamSynchronize: illegal",
            [](Gpu &gpu, auto, auto) { cuStreamSynchronize(gpu.stream); }},
           {"cuCtxSynchronize: illegal",
            [](Gpu &, auto, auto) { cuCtxSynchronize(); }},
           {"pageable memory",
            [](Gpu &gpu, auto data, auto) { gpu.download(data, 1); }},
           {"recorded outside",
            [](Gpu &gpu, auto, auto event) {
              cuStreamWaitEvent(gpu.stream, event, 0);
            }},
           {"recorded in a capture", [](Gpu &gpu, auto, auto) {
              cuEventQuery(gpu.record(gpu.stream));
            }}})
    expectFault(pattern, [&](Gpu &gpu) {
      CUdeviceptr data = gpu.upload({1});
      CUevent earlier = gpu.record(gpu.stream);
      gpu.capture([&] { call(gpu, data, earlier); });
    });
}

TEST(GraphFault, RulesAboutThreadsAndTheLegacyStream) {
  expectFault("another thread in global mode", [](Gpu &gpu) {
    cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    std::jthread([] { Gpu(1).allocate(1); }).join();
  });
  expectFault("legacy stream cannot be captured", [](Gpu &) {
    cuStreamBeginCapture(nullptr, CU_STREAM_CAPTURE_MODE_RELAXED);
  });
}

} // namespace
