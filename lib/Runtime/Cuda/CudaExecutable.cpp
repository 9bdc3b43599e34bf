//===- CudaExecutable.cpp - One program's kernels and graphs on a GPU -----===//

#include "lib/Runtime/Cuda/CudaExecutable.h"

#include "lib/Bundle/Processor.h"
#include "lib/Runtime/Instructions.h"
#include "lib/Support/Fail.h"

namespace suffuse::runtime {

/// Null if the bundle has no kernels.
static Owned<CUmodule> loadKernels(const Gpu &gpu, const fb::BundleT &bundle) {
  int wanted = parseGpuArchitecture(bundle.device_architecture);
  int actual = gpu.getArchitecture();
  if (actual < wanted)
    fail(
        "the bundle was compiled for sm_{}, but GPU {} ({}) is the older sm_{}",
        wanted, gpu.getOrdinal(), gpu.getName(), actual);
  Owned<CUmodule> module;
  if (bundle.kernels.empty())
    return module;
  // A cubin serves one generation of GPUs. Even there, a driver that is older
  // than ptxas may refuse it, and yet compile the PTX.
  if (!bundle.cubin.empty() && actual / 10 == wanted / 10)
    ignoreFailure([&] { module = gpu.loadModule(bundle.cubin.data()); });
  if (!module)
    module = gpu.loadModule(bundle.ptx.c_str());
  return module;
}

static bool hasLoop(const fb::BundleT &bundle) {
  bool isFound = false;
  for (const auto &program : bundle.programs)
    forEachAction<fb::LoopT>(program->call,
                             [&](const fb::LoopT &) { isFound = true; });
  return isFound;
}

CudaExecutable::CudaExecutable(const fb::BundleT &bundle, CudaDevice &device,
                               bool mayCapture)
    : device(device), gpu(device.getGpu()), module(loadKernels(gpu, bundle)),
      usesGraphs(mayCapture && hasLoop(bundle)), graphs(gpu) {
  for (const auto &stored : bundle.kernels) {
    Kernel &kernel = kernels.emplace_back(
        Kernel{nullptr, stored->tasks, stored->threads,
               fmt::format("kernel '{}' on {} blocks of {} threads",
                           stored->symbol, stored->tasks, stored->threads)});
    gpu.callFor(kernel.subject, gpu.driver.cuModuleGetFunction,
                &kernel.function, module.get(), stored->symbol.c_str());
  }
}

void CudaExecutable::launch(int64_t index, std::span<void *> buffers) {
  const Kernel &kernel = kernels[index];
  if (kernel.blocks == 0)
    return;
  arguments.clear();
  for (void *&buffer : buffers)
    arguments.push_back(static_cast<void *>(&buffer));
  gpu.callFor(kernel.subject, gpu.driver.cuLaunchKernel, kernel.function,
              kernel.blocks, 1, 1, kernel.threads, 1, 1, 0, gpu.getStream(),
              arguments.data(), nullptr);
}

std::unique_ptr<LibraryCall>
CudaExecutable::makeCall(const fb::LibraryCallT &call) {
  return visitCall(call, [&](const auto &view) { return setUp(view); });
}

std::unique_ptr<LibraryCall> CudaExecutable::setUp(const Matmul &matmul) {
  if (!cublasLt)
    cublasLt.emplace(gpu, scratch);
  return cublasLt->makeCall(matmul);
}

std::unique_ptr<LibraryCall> CudaExecutable::setUp(const Conv &conv) {
  if (!cudnn)
    cudnn.emplace(gpu, device.getCopyKernel(), scratch);
  return cudnn->makeCall(conv);
}

void CudaExecutable::runStep(const StepKey &key,
                             const std::function<void()> &body) {
  if (usesGraphs)
    graphs.runStep(key, body);
  else
    body();
}

} // namespace suffuse::runtime
