//===- CudaDevice.cpp - One rank on a GPU ---------------------------------===//

#include "lib/Runtime/Cuda/CudaDevice.h"

#include "lib/Support/Fail.h"
#include "lib/Bundle/Processor.h"
#include "lib/Runtime/IgnoreFailure.h"
#include "lib/Runtime/Instructions.h"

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

CudaDevice::CudaDevice(const fb::BundleT &bundle, int64_t rank, int ordinal,
                       AddressBook &addresses, bool mayCapture)
    : gpu(rank, ordinal, addresses), module(loadKernels(gpu, bundle)),
      copyKernel(gpu), copier(gpu, copyKernel),
      workBegan(gpu.makeEvent(CU_EVENT_DEFAULT)),
      workEnded(gpu.makeEvent(CU_EVENT_DEFAULT)),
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

/// Kernels and libraries count on what `allocate` gives. A graph holds its
/// addresses, and one copy costs less than capturing it again in every call.
bool CudaDevice::canAddress(const void *memory, int64_t bytes) const {
  return !usesGraphs && toDevicePointer(memory) % allocationAlignment == 0 &&
         bytes % widestLoadBytes == 0 &&
         gpu.getAddresses().findOrdinal(
             static_cast<const std::byte *>(memory)) == gpu.getOrdinal();
}

void CudaDevice::launch(int64_t index, std::span<void *> buffers) {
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

std::unique_ptr<LibraryCall> CudaDevice::makeCall(const fb::MatmulT &matmul) {
  if (!cublasLt)
    cublasLt.emplace(gpu, scratch);
  return cublasLt->makeCall(matmul);
}

std::unique_ptr<LibraryCall> CudaDevice::makeCall(const fb::ConvT &conv) {
  if (!cudnn)
    cudnn.emplace(gpu, copyKernel, scratch);
  return cudnn->makeCall(conv);
}

void CudaDevice::runStep(const StepKey &key,
                         const std::function<void()> &body) {
  if (usesGraphs)
    graphs.runStep(key, body);
  else
    body();
}

double CudaDevice::time(const std::function<void()> &work) {
  gpu.call(gpu.driver.cuEventRecord, workBegan.get(), gpu.getStream());
  work();
  gpu.call(gpu.driver.cuEventRecord, workEnded.get(), gpu.getStream());
  gpu.waitFor(workEnded.get());
  float milliseconds = 0;
  gpu.call(gpu.driver.cuEventElapsedTime, &milliseconds, workBegan.get(),
           workEnded.get());
  return milliseconds / 1e3;
}

} // namespace suffuse::runtime
