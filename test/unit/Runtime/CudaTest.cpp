//===- CudaTest.cpp - What only the CUDA runtime has to get right ---------===//

#include "lib/Runtime/Cuda/CopyKernel.h"
#include "test/Paths.h"
#include "test/unit/Runtime/TestSupport.h"

#include <fmt/format.h>

#include <cstdlib>

using namespace suffuse;
using namespace suffuse::runtime;

// The stand-in checks neither the types of registers nor what a GPU has.
TEST(Cuda, TheCopyKernelAssemblesWithoutSpills) {
  if (!std::filesystem::exists(PTXAS))
    GTEST_SKIP() << "there is no ptxas";
  TempFolder folder;
  std::string ptx =
      folder.write("copy.ptx", copyAs<uint8_t>(CopyKernel::writePtx()));
  for (int architecture : {80, 90, 100}) {
    std::string command = fmt::format(
        "'{}' --gpu-name sm_{} --warn-on-spills --warn-on-local-memory-usage "
        "--warning-as-error '{}' -o '{}'",
        PTXAS, architecture, ptx, folder / "copy.cubin");
    // NOLINTNEXTLINE(bugprone-command-processor): the words are our own.
    EXPECT_EQ(std::system(command.c_str()), 0) << command;
  }
}

// The stand-in reads its settings once, so no other test here may load it.
TEST(Cuda, AProgramIsUsableAfterEachKindOfFailure) {
  setenv("SUFFUSE_TEST_TARGET", "cuda", 1);
  setenv("SUFFUSE_CUDA_LIBRARY_DIR", paths::standIn, 1);
  setenv("SUFFUSE_STAND_IN_DEVICES", "2", 1);
  setenv("SUFFUSE_STAND_IN_FAIL",
         "ncclAllGather:1@1,ncclAllGather:4@1,cuGraphLaunch:1@1,"
         "ncclGetUniqueId:4",
         1);
  TestBundle bundle = makeLoopBundle();
  // The stand-in refuses every cubin, which leaves the PTX.
  bundle.device_architecture = "sm_90";
  bundle.cubin = {0x7f, 'E', 'L', 'F', 0};
  Program program = bundle.load();
  Floats x = {1, 2, 3, 4, 5, 6};
  // Before the loop, within a capture, with the peer's graph under way, and
  // while connecting again.
  for (const char *function :
       {"ncclAllGather", "ncclAllGather", "cuGraphLaunch", "ncclGetUniqueId"})
    EXPECT_FAILS(runOnce(program, {x}), function);
  CallCounters counters;
  EXPECT_EQ(runOnce(program, {x}, {.steps = 5}, &counters)[0], 12);
  EXPECT_EQ(counters.bytesSent, (Shape{72, 72}));
}
