//===- DriverTest.cpp - Devices, contexts, memory and settings ------------===//

#include "test/Paths.h"
#include "test/cuda-stand-in/Tests/Support.h"

#include <csignal>
#include <dlfcn.h>

using namespace suffuse::standin;

namespace {

TEST(Driver, LoadsByNameAndSharesOneCore) {
  auto find = [](const std::string &library, const char *name) {
    std::string path = suffuse::paths::standIn + ("/" + library);
    void *handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    return handle ? dlsym(handle, name) : nullptr;
  };
  EXPECT_TRUE(find("libcuda.so.1", "cuMemAlloc_v2"));
  EXPECT_TRUE(find("libcuda.so.1", "cuStreamBeginCapture_v2"));
  EXPECT_TRUE(find("libnccl.so.2", "ncclSend"));
  EXPECT_TRUE(find("libcublasLt.so.13", "cublasLtMatmul"));
  auto *create =
      reinterpret_cast<int (*)(void **)>(find("libcudnn.so.9", "cudnnCreate"));
  ASSERT_TRUE(create);
  // This needs the context that another library made current.
  Gpu gpu;
  void *handle = nullptr;
  EXPECT_OK(create(&handle));
}

TEST(Driver, DescribesTheConfiguredDevices) {
  runWith({{"DEVICES", "2"}, {"ARCH", "100"}}, [] {
    Gpu gpu;
    int count = 0, major = 0;
    char name[64];
    EXPECT_OK(cuDeviceGetCount(&count));
    EXPECT_OK(cuDeviceGetAttribute(
        &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 1));
    EXPECT_OK(cuDeviceGetName(name, sizeof name, 1));
    EXPECT_EQ(count, 2);
    EXPECT_EQ(major, 10);
    EXPECT_THAT(name, testing::HasSubstr("stand-in"));
  });
  runWith({{"DEVICES", "0"}},
          [] { EXPECT_EQ(cuInit(0), CUDA_ERROR_NO_DEVICE); });
}

TEST(Driver, AFullDeviceIsNoFault) {
  runWith({{"MEMORY", "1000"}}, [] {
    Gpu gpu;
    CUdeviceptr first = gpu.allocate(600), second = 0;
    size_t free = 0, total = 0;
    EXPECT_OK(cuMemGetInfo(&free, &total));
    EXPECT_EQ(free, 400);
    EXPECT_EQ(cuMemAlloc(&second, 600), CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT_OK(cuMemFree(first));
    EXPECT_OK(cuMemAlloc(&second, 600));
  });
}

TEST(Driver, FailsThePlannedCallOnly) {
  runWith({{"FAIL", "cuMemAlloc:2@1,cuCtxSynchronize"}}, [] {
    Gpu first(0);
    first.allocate(1);
    first.allocate(1);
    Gpu second(1);
    CUdeviceptr address = second.allocate(1);
    EXPECT_EQ(cuMemAlloc(&address, 1), CUDA_ERROR_OUT_OF_MEMORY);
    second.allocate(1);
    EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_UNKNOWN);
  });
}

TEST(Driver, RefusesCubinsAndNewerPtxWithoutAFault) {
  Gpu gpu;
  CUmodule module = nullptr;
  EXPECT_EQ(cuModuleLoadData(&module, "\177ELF"), CUDA_ERROR_NO_BINARY_FOR_GPU);
  char log[100];
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER,
                            CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void *values[] = {log, asPointer(sizeof log)};
  EXPECT_EQ(cuModuleLoadDataEx(&module,
                               ".version 8.7 .target sm_120 .address_size 64",
                               2, options, values),
            CUDA_ERROR_INVALID_PTX);
  EXPECT_THAT(log, testing::HasSubstr("sm_120"));
  EXPECT_OK(cuCtxSynchronize());
}

TEST(Driver, StacksContexts) {
  Gpu first(0), second(1);
  CUcontext context = nullptr;
  EXPECT_OK(cuCtxPushCurrent(first.context));
  EXPECT_OK(cuCtxPopCurrent(&context));
  EXPECT_EQ(context, first.context);
  EXPECT_OK(cuCtxGetCurrent(&context));
  EXPECT_EQ(context, second.context);
}

TEST(Driver, CopiesRectanglesAndBetweenDevices) {
  Gpu first(0);
  CUdeviceptr source = first.upload(countFrom(0, 12)),
              corner = first.allocate(16);
  CUDA_MEMCPY3D_PEER copy = {.srcXInBytes = 8,
                             .srcY = 1,
                             .srcMemoryType = CU_MEMORYTYPE_DEVICE,
                             .srcDevice = source,
                             .srcContext = first.context,
                             .srcPitch = 16,
                             .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                             .dstDevice = corner,
                             .dstContext = first.context,
                             .dstPitch = 8,
                             .WidthInBytes = 8,
                             .Height = 2,
                             .Depth = 1};
  EXPECT_OK(cuMemcpy3DPeerAsync(&copy, first.stream));
  CUevent copied = first.record(first.stream);
  Gpu second(1);
  CUdeviceptr target = second.allocate(16);
  EXPECT_OK(cuStreamWaitEvent(second.stream, copied, 0));
  EXPECT_OK(cuMemcpyPeerAsync(target, second.context, corner, first.context, 16,
                              second.stream));
  EXPECT_EQ(second.download(target, 4), (Floats{6, 7, 10, 11}));
}

TEST(Driver, UninitialisedBytesMayBeCopiedOnTheDevice) {
  Gpu gpu;
  CUdeviceptr from = gpu.allocate(8), to = gpu.allocate(8);
  float value = 5, result = 0;
  EXPECT_OK(cuMemcpyHtoD(from, &value, 4));
  EXPECT_OK(cuMemcpyDtoD(to, from, 8));
  EXPECT_OK(cuMemcpyDtoH(&result, to, 4));
  EXPECT_EQ(result, 5);
}

TEST(DriverFault, UninitialisedBytesStaySo) {
  expectFault("uninitialised read.*offset 4", [](Gpu &gpu) {
    CUdeviceptr to = gpu.upload({1, 2});
    cuMemcpyDtoDAsync(to + 4, gpu.allocate(4), 4, gpu.stream);
    gpu.download(to, 2);
  });
}

TEST(DriverFault, IsStickyAndChangesTheExitStatus) {
  expectFault("out of bounds", [](Gpu &gpu) {
    CUresult first = cuMemsetD8Async(gpu.allocate(4), 0, 5, gpu.stream);
    const char *name = nullptr;
    cuGetErrorName(cuCtxSynchronize(), &name);
    if (first != CUDA_ERROR_ILLEGAL_ADDRESS ||
        name != std::string("CUDA_ERROR_ILLEGAL_ADDRESS"))
      std::abort();
  });
  expectFault("at exit: kernel copyStrided", [](Gpu &gpu) {
    gpu.launch(gpu.getKernel("copyStrided"), {}, gpu.allocate(4),
               gpu.allocate(4), 1, 1);
    std::exit(0);
  });
}

TEST(DriverFault, HostAccessToDeviceMemory) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  auto touch = [] {
    *static_cast<volatile char *>(asPointer(Gpu().allocate(1))) = 0;
  };
  EXPECT_EXIT(touch(), testing::KilledBySignal(SIGSEGV),
              "host access to device memory");
}

TEST(DriverFault, BadPointers) {
  expectFault("no live device allocation", [](Gpu &gpu) {
    CUdeviceptr address = gpu.upload({1});
    cuMemFree(address);
    gpu.download(address, 1);
  });
  expectFault("belongs to device 0, not 1", [](Gpu &gpu) {
    CUdeviceptr address = gpu.upload({1});
    Gpu(1).download(address, 1);
  });
  expectFault("not a host pointer", [](Gpu &gpu) {
    cuMemcpyHtoD(gpu.allocate(4), asPointer(gpu.allocate(4)), 4);
  });
  expectFault("overlap their copy", [](Gpu &gpu) {
    CUdeviceptr address = gpu.allocate(8);
    cuMemcpyDtoD(address + 1, address, 4);
  });
}

TEST(DriverFault, ContextsAndHandles) {
  expectFault("no current context", [](Gpu &gpu) {
    cuCtxSetCurrent(nullptr);
    gpu.allocate(1);
  });
  expectFault("wrong current context: the function", [](Gpu &gpu) {
    CUfunction kernel = gpu.getKernel("bounded");
    Gpu(1).launch(kernel, {});
  });
  expectFault("wrong current context: the stream", [](Gpu &gpu) {
    Gpu other(1);
    cuStreamSynchronize(gpu.stream);
  });
  expectFault("has been released", [](Gpu &gpu) {
    cuDevicePrimaryCtxRelease(0);
    gpu.allocate(1);
  });
  expectFault("stream was destroyed", [](Gpu &gpu) {
    cuStreamDestroy(gpu.stream);
    cuStreamQuery(gpu.stream);
  });
}

TEST(DriverFault, MalformedSetting) {
  expectFault("SUFFUSE_STAND_IN_MEMORY: '1G'", [](Gpu &) {},
              {{"MEMORY", "1G"}});
}

} // namespace
