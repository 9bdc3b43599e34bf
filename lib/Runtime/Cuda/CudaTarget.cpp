//===- CudaTarget.cpp - Puts ranks on GPUs and picks their transport ------===//

#include "lib/Runtime/Cuda/CudaTarget.h"

#include "lib/Bundle/Fail.h"
#include "lib/Runtime/Comm/NcclNetwork.h"
#include "lib/Runtime/Comm/ThreadNetwork.h"
#include "lib/Runtime/Cuda/CudaDevice.h"
#include "lib/Runtime/Cuda/GpuLoan.h"

namespace suffuse::runtime {

static int countGpus() {
  const DriverApi &driver = DriverApi::get();
  int count = 0;
  CUresult status = driver.cuInit.address(0);
  if (status == CUDA_SUCCESS)
    status = driver.cuDeviceGetCount.address(&count);
  if (status != CUDA_SUCCESS && status != CUDA_ERROR_NO_DEVICE)
    fail("this bundle needs a GPU, and the NVIDIA driver does not start: {}",
         describeStatus(status));
  if (count == 0)
    fail("this bundle needs a GPU, and the NVIDIA driver finds none");
  return count;
}

static void checkGpu(int64_t gpu, int count) {
  if (gpu < 0 || gpu >= count)
    fail("there is no GPU {}: the driver finds {}, numbered from 0", gpu,
         count);
}

static std::vector<int> assignGpus(int64_t rankCount,
                                   std::span<const int64_t> chosen, int count) {
  for (int64_t gpu : chosen)
    checkGpu(gpu, count);
  std::vector<int> ordinals(rankCount);
  for (int64_t rank = 0; rank < rankCount; ++rank)
    ordinals[rank] =
        chosen.empty() ? rank % count : chosen[rank % chosen.size()];
  return ordinals;
}

Target openCudaTarget(const fb::BundleT &bundle, std::span<const int64_t> gpus,
                      bool maySpin) {
  int count = countGpus();
  std::vector<int> ordinals = assignGpus(std::ssize(bundle.ranks), gpus, count);
  // NCCL refuses two ranks on one GPU.
  bool isShared =
      std::set(ordinals.begin(), ordinals.end()).size() < ordinals.size();
  Target target;
  auto addresses = std::make_shared<AddressBook>();
  target.makeDevice = [&bundle, ordinals, isShared, addresses](int64_t rank) {
    return std::make_unique<CudaDevice>(bundle, rank, ordinals[rank],
                                        *addresses, /*mayCapture=*/!isShared);
  };
  target.borrow = [addresses, count](std::span<const InputTensor> tensors) {
    for (const InputTensor &tensor : tensors)
      if (tensor.gpu)
        checkGpu(tensor.gpu->device, count);
    return borrowGpuTensors(tensors, *addresses);
  };
  if (isShared)
    target.network = std::make_unique<ThreadNetwork>(bundle, maySpin);
  else
    target.network = std::make_unique<NcclNetwork>(bundle, maySpin);
  return target;
}

} // namespace suffuse::runtime
