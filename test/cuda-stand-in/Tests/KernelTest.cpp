//===- KernelTest.cpp - Kernels from nvcc: answers, counts, faults --------===//

#include "test/cuda-stand-in/Tests/Support.h"

#include <nlohmann/json.hpp>

#include <cmath>

using namespace suffuse::standin;

namespace {

enum Barrier { NoBarrier, WarpBarrier, BlockBarrier };

TEST(Kernel, ScalesVectorsWithARaggedEnd) {
  Gpu gpu;
  CUdeviceptr out = gpu.allocate(100 * 16);
  gpu.run("scaleVectors", {3, 48}, gpu.upload(countFrom(0, 400)), out, 0.5f,
          100);
  Floats values = gpu.download(out, 400);
  for (int i = 0; i < 400; ++i)
    EXPECT_EQ(values[i], i * 0.5f);
}

TEST(Kernel, ReducesThroughShufflesAndSharedMemory) {
  Gpu gpu;
  CUdeviceptr out = gpu.allocate(8);
  gpu.run("sumRows", {2, 128}, gpu.upload(countFrom(1, 2000)), out, 1000);
  EXPECT_EQ(gpu.download(out, 2), (Floats{500500, 1500500}));
}

TEST(Kernel, RunsTheToolkitsMathFunctions) {
  Gpu gpu;
  Floats inputs = countFrom(-128, 256);
  for (float &x : inputs)
    x /= 19;
  CUdeviceptr out = gpu.allocate(1024);
  gpu.run("mixFunctions", {2, 128}, gpu.upload(inputs), out);
  Floats values = gpu.download(out, 256);
  for (int i = 0; i < 256; ++i) {
    double x = inputs[i];
    EXPECT_NEAR(values[i],
                std::exp(-std::abs(x)) + std::tanh(x) + std::erf(x) +
                    std::sin(x * 65536) + std::log1p(x * x) +
                    1 / std::sqrt(1 + x * x),
                2e-6);
  }
}

TEST(Kernel, RoundsNarrowFloats) {
  Gpu gpu;
  CUdeviceptr out = gpu.allocate(8);
  gpu.run("squareNarrow", {1, 2}, gpu.upload({3, 47}), out);
  EXPECT_EQ(gpu.download(out, 2), (Floats{9 + 9, 2208 + 2208}));
}

TEST(Kernel, DivergesAndUsesLocalAndConstantMemory) {
  Gpu gpu;
  CUdeviceptr out = gpu.allocate(256);
  gpu.run("countCollatzSteps", {1, 64}, out);
  std::vector<int> values = gpu.download<int>(out, 64);
  EXPECT_EQ(values[0], 0);
  EXPECT_EQ(values[5], 8 * 3);
  EXPECT_EQ(values[26], 111 * 5);
}

TEST(Kernel, BarriersOrderSharedMemory) {
  Gpu gpu;
  CUdeviceptr out = gpu.allocate(256);
  gpu.run("exchange", {1, 64, 256}, out, 1, WarpBarrier);
  EXPECT_EQ(gpu.download<int>(out, 64)[40], 41);
  gpu.run("exchange", {1, 64, 256}, out, 32, BlockBarrier);
  EXPECT_EQ(gpu.download<int>(out, 64)[40], 8);
}

TEST(Kernel, ThreadsMayWriteOneValueToOnePlace) {
  Gpu gpu;
  CUdeviceptr out = gpu.allocate(4);
  gpu.run("copyStrided", {2, 64}, gpu.upload({7}), out, 0, 0);
  EXPECT_EQ(gpu.download(out, 1), Floats{7});
}

TEST(Counters, CountBytesAndSectors) {
  nlohmann::json kernels = count([](Gpu &gpu) {
    CUdeviceptr in = gpu.upload(Floats(512)), out = gpu.allocate(2048);
    gpu.run("scaleVectors", {2, 64}, in, out, 1.0f, 128);
    gpu.run("scaleVectors", {2, 64}, in, out, 1.0f, 128);
    gpu.run("copyStrided", {1, 64}, in, out + 4, 8, 1);
    gpu.run("countCollatzSteps", {1, 64}, out);
  })["kernels"];
  EXPECT_EQ(kernels["scaleVectors"]["launches"], 2);
  EXPECT_EQ(kernels["scaleVectors"]["bytes_loaded"], 4096);
  EXPECT_EQ(kernels["scaleVectors"]["bytes_stored"], 4096);
  EXPECT_EQ(kernels["scaleVectors"]["sectors_loaded"], 128);
  EXPECT_EQ(kernels["scaleVectors"]["load_requests"], 8);
  EXPECT_EQ(kernels["copyStrided"]["bytes_loaded"], 256);
  EXPECT_EQ(kernels["copyStrided"]["sectors_loaded"], 64);
  // Each warp's 128 bytes straddle five sectors.
  EXPECT_EQ(kernels["copyStrided"]["sectors_stored"], 10);
  // Each warp has reconverged by the time it stores.
  EXPECT_EQ(kernels["countCollatzSteps"]["store_requests"], 2);
  EXPECT_EQ(kernels["countCollatzSteps"]["bytes_loaded"], 0);
}

TEST(KernelFault, OutOfBoundsNamesTheKernelLineAndThread) {
  expectFault("kernel copyStrided on device 0: PTX line [0-9]+ "
              ".ld.global.f32., block .1,0,0., "
              "thread .31,0,0.: global address 0x[0-9a-f]+: out of bounds",
              [](Gpu &gpu) {
                gpu.run("copyStrided", {2, 32}, gpu.upload(Floats(63)),
                        gpu.allocate(256), 1, 1);
              });
  expectFault("st.global.*out of bounds.*offset -4", [](Gpu &gpu) {
    gpu.run("copyStrided", {1, 2}, gpu.upload({1, 2}), gpu.allocate(8), 1, -1);
  });
}

TEST(KernelFault, BadGlobalAccesses) {
  expectFault("misaligned access of 16 bytes", [](Gpu &gpu) {
    gpu.run("scaleVectors", {}, gpu.upload(Floats(8)) + 8, gpu.allocate(16),
            1.0f, 1);
  });
  expectFault("global address.*uninitialised", [](Gpu &gpu) {
    gpu.run("copyStrided", {}, gpu.allocate(4), gpu.allocate(4), 1, 1);
  });
  expectFault("belongs to device 0, not 1", [](Gpu &gpu) {
    CUdeviceptr foreign = gpu.upload({1});
    Gpu other(1);
    other.run("copyStrided", {}, foreign, other.allocate(4), 1, 1);
  });
}

TEST(KernelFault, GlobalRaces) {
  expectFault("race.*different value by thread 0 of block 0", [](Gpu &gpu) {
    gpu.run("copyStrided", {2, 1}, gpu.upload({1, 2}), gpu.allocate(4), 1, 0);
  });
  expectFault("race: written here, and read", [](Gpu &gpu) {
    CUdeviceptr data = gpu.upload(countFrom(0, 3));
    gpu.run("copyStrided", {2, 1}, data + 4, data, 1, 1);
  });
  expectFault("race: read here, and written", [](Gpu &gpu) {
    CUdeviceptr data = gpu.upload(countFrom(0, 3));
    gpu.run("copyStrided", {2, 1}, data, data + 4, 1, 1);
  });
}

TEST(KernelFault, BadSharedAccesses) {
  expectFault("shared address.*out of bounds", [](Gpu &gpu) {
    gpu.run("exchange", {1, 32, 124}, gpu.allocate(128), 0, BlockBarrier);
  });
  expectFault("shared address.*uninitialised", [](Gpu &gpu) {
    gpu.run("exchange", {1, 32, 256}, gpu.allocate(128), 32, BlockBarrier);
  });
}

TEST(KernelFault, SharedRaces) {
  expectFault(
      "shared address.*race: read here, and written by thread 1", [](Gpu &gpu) {
        gpu.run("exchange", {1, 32, 128}, gpu.allocate(128), 1, NoBarrier);
      });
  expectFault("shared address.*race: written here, and read", [](Gpu &gpu) {
    gpu.run("overwriteAfterRead", {1, 64}, gpu.allocate(256));
  });
}

TEST(KernelFault, Divergence) {
  for (int count : {16, 32})
    expectFault("divergent barrier",
                [&](Gpu &gpu) { gpu.run("synchroniseSome", {1, 64}, count); });
  expectFault("divergent shuffle", [](Gpu &gpu) {
    gpu.run("shuffleSome", {1, 32}, gpu.allocate(128), 16);
  });
}

TEST(KernelFault, LaunchesOverTheLimits) {
  expectFault("limit on blocks",
              [](Gpu &gpu) { gpu.run("synchroniseSome", {1, 1025}, 0); });
  expectFault("limit on grids", [](Gpu &gpu) { gpu.run("bounded", {0, 32}); });
  expectFault("limit on .maxntid",
              [](Gpu &gpu) { gpu.run("bounded", {1, 65}); });
  expectFault("limit on shared memory",
              [](Gpu &gpu) { gpu.run("bounded", {1, 1, 48 * 1024 + 1}); });
}

TEST(Kernel, OptsInToMoreSharedMemory) {
  Gpu gpu;
  CUfunction kernel = gpu.getKernel("bounded");
  EXPECT_OK(cuFuncSetAttribute(
      kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 65536));
  EXPECT_OK(gpu.launch(kernel, {1, 1, 65536}));
}

} // namespace
