//===- CudaExecutable.cpp - One program's kernels and graphs on a GPU -----===//

#include "lib/Runtime/Cuda/CudaExecutable.h"

#include "lib/Bundle/Processor.h"
#include "lib/Runtime/ReplaySegments.h"
#include "lib/Support/Fail.h"

namespace suffuse::runtime {

void CudaExecutable::loadModule(const fb::BundleT &bundle) {
  int wanted = parseGpuArchitecture(bundle.device_architecture);
  int actual = gpu.getArchitecture();
  if (actual < wanted)
    fail(
        "the bundle was compiled for sm_{}, but GPU {} ({}) is the older sm_{}",
        wanted, gpu.getOrdinal(), gpu.getName(), actual);
  if (bundle.kernels.empty())
    return;
  // A cubin serves one generation of GPUs. Even there, a driver that is older
  // than ptxas may refuse it, and yet compile the PTX.
  if (!bundle.cubin.empty() && actual / 10 == wanted / 10) {
    try {
      module = gpu.loadModule(bundle.cubin.data());
    } catch (const Error &error) {
      code.problem =
          fmt::format("the driver refused the cubin: {}", error.what());
    }
  }
  code.answer = module ? "the cubin" : "the PTX";
  if (!module)
    module = gpu.loadModule(bundle.ptx.c_str());
}

CudaExecutable::CudaExecutable(const fb::BundleT &bundle, CudaDevice &device)
    : gpu(device.getGpu()), libraryCalls(device, *this),
      usesGraphs(device.getSession().usesGraphs && isWorthReplaying(bundle)),
      graphs(gpu, device.getSession().captures) {
  loadModule(bundle);
  for (const auto &stored : bundle.kernels) {
    Kernel &kernel = kernels.emplace_back(
        Kernel{nullptr, stored->tasks, stored->threads, stored->shared_bytes,
               fmt::format("kernel '{}' on {} blocks of {} threads",
                           stored->symbol, stored->tasks, stored->threads)});
    gpu.callFor(kernel.subject, gpu.driver.cuModuleGetFunction,
                &kernel.function, module.get(), stored->symbol.c_str());
    if (kernel.sharedBytes > 0)
      gpu.callFor(
          kernel.subject, gpu.driver.cuFuncSetAttribute, kernel.function,
          CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel.sharedBytes);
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
              kernel.blocks, 1, 1, kernel.threads, 1, 1, kernel.sharedBytes,
              gpu.getStream(), arguments.data(), nullptr);
}

std::vector<Choice> CudaExecutable::getChoices() const {
  std::vector<Choice> choices = libraryCalls.getChoices();
  if (module)
    choices.insert(choices.begin(), code);
  return choices;
}

} // namespace suffuse::runtime
