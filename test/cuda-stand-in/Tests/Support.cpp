//===- Support.cpp - What the stand-in's tests share ----------------------===//

#include "test/cuda-stand-in/Tests/Support.h"

#include "test/Paths.h"

#include <nlohmann/json.hpp>

#include <filesystem>
#include <fstream>
#include <numeric>
#include <sstream>
#include <unistd.h>

namespace suffuse::standin {
namespace {

void expectExit(const Environment &environment,
                const std::function<void()> &body, int status,
                const std::string &pattern) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  auto run = [&] {
    for (const auto &[name, value] : environment)
      setenv(("SUFFUSE_STAND_IN_" + name).c_str(), value.c_str(), 1);
    body();
    // After a planted fault, the calls that follow are bound to fail.
    std::exit(status == 0 && testing::Test::HasFailure());
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(status), pattern);
}

} // namespace

Floats countFrom(float first, size_t count) {
  Floats values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

Gpu::Gpu(int device) : device(device) {
  EXPECT_OK(cuInit(0));
  EXPECT_OK(cuDevicePrimaryCtxRetain(&context, device));
  EXPECT_OK(cuCtxSetCurrent(context));
  stream = createStream();
}

Gpu::~Gpu() { EXPECT_OK(cuDevicePrimaryCtxRelease(device)); }

CUstream Gpu::createStream() {
  CUstream created = nullptr;
  EXPECT_OK(cuStreamCreate(&created, CU_STREAM_NON_BLOCKING));
  return created;
}

CUevent Gpu::record(CUstream on) {
  CUevent event = nullptr;
  EXPECT_OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  EXPECT_OK(cuEventRecord(event, on));
  return event;
}

CUdeviceptr Gpu::allocate(size_t bytes) {
  CUdeviceptr address = 0;
  EXPECT_OK(cuMemAlloc(&address, bytes));
  return address;
}

CUdeviceptr Gpu::upload(const Floats &values) {
  size_t bytes = values.size() * sizeof(float);
  CUdeviceptr address = allocate(bytes);
  EXPECT_OK(cuMemcpyHtoDAsync(address, values.data(), bytes, stream));
  EXPECT_OK(cuStreamSynchronize(stream));
  return address;
}

CUfunction Gpu::compile(const std::string &ptx, const char *name) {
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  EXPECT_OK(cuModuleLoadData(&module, ptx.c_str()));
  EXPECT_OK(cuModuleGetFunction(&function, module, name));
  return function;
}

CUfunction Gpu::getKernel(const char *name) {
  std::stringstream text;
  text << std::ifstream(paths::standInKernels).rdbuf();
  return compile(text.str(), name);
}

CUgraphExec Gpu::capture(const std::function<void()> &body) {
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  EXPECT_OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  body();
  EXPECT_OK(cuStreamEndCapture(stream, &graph));
  EXPECT_OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
  EXPECT_OK(cuGraphDestroy(graph));
  return executable;
}

void runWith(const Environment &environment,
             const std::function<void()> &body) {
  expectExit(environment, body, 0, "^$");
}

void expectFault(const std::string &pattern,
                 const std::function<void(Gpu &)> &body,
                 const Environment &environment) {
  auto run = [&] {
    Gpu gpu;
    body(gpu);
  };
  expectExit(environment, run, 70,
             "^CUDA stand-in fault: [^\n]*" + pattern + "[^\n]*\n$");
}

nlohmann::json count(const std::function<void(Gpu &)> &body) {
  // The new process comes here too, and inherits the name.
  setenv("STAND_IN_TEST_ID", std::to_string(getpid()).c_str(), 0);
  std::string path = testing::TempDir() + "stand-in-counters-" +
                     std::getenv("STAND_IN_TEST_ID");
  runWith({{"COUNTERS", path}}, [&] {
    Gpu gpu;
    body(gpu);
  });
  nlohmann::json counters =
      nlohmann::json::parse(std::ifstream(path), nullptr, false);
  std::filesystem::remove(path);
  return counters;
}

} // namespace suffuse::standin
