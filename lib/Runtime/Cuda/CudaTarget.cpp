//===- CudaTarget.cpp - Puts ranks on GPUs and picks their transport ------===//

#include "lib/Runtime/Cuda/CudaTarget.h"

#include "lib/Support/Fail.h"
#include "lib/Runtime/Job/ProcessNetwork.h"
#include "lib/Runtime/Cuda/NcclNetwork.h"
#include "lib/Runtime/Comm/ThreadNetwork.h"
#include "lib/Runtime/Cuda/CudaDevice.h"
#include "lib/Runtime/Cuda/BorrowedGpuMemory.h"
#include "lib/Runtime/Job/ProcessGroup.h"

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

/// Ordinals will not do: a launcher may show each process only its own GPU.
static std::string identifyGpu(int ordinal) {
  const DriverApi &driver = DriverApi::get();
  CUdevice device = 0;
  std::array<char, 32> address{};
  CUresult status = driver.cuDeviceGet.address(&device, ordinal);
  if (status == CUDA_SUCCESS)
    status = driver.cuDeviceGetPCIBusId.address(address.data(),
                                                address.size() - 1, device);
  if (status != CUDA_SUCCESS)
    fail("cannot identify GPU {}: {}", ordinal, describeStatus(status));
  return address.data();
}

static bool hasRepeats(const auto &list) {
  return std::set(list.begin(), list.end()).size() < list.size();
}

Target openCudaTarget(const fb::BundleT &bundle, std::span<const int64_t> gpus,
                      ProcessGroup *job, bool maySpin) {
  int count = countGpus();
  std::vector<int> ordinals = assignGpus(std::ssize(bundle.ranks), gpus, count);
  // NCCL refuses two ranks on one GPU.
  bool isShared = hasRepeats(ordinals);
  if (job) {
    int ordinal = ordinals[job->getRank()] = ordinals[job->getLocalRank()];
    isShared = hasRepeats(
        job->await({.purpose = "choose a GPU",
                   .note = job->getHost() + ' ' + identifyGpu(ordinal),
                   .sharesNotes = true}));
  }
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
  if (job && isShared)
    target.network =
        makeProcessNetwork(bundle, *job, /*isHostMemory=*/false, maySpin);
  else if (job)
    target.network = makeNcclJobNetwork(bundle, *job, maySpin);
  else if (isShared)
    target.network = std::make_unique<ThreadNetwork>(bundle, maySpin);
  else
    target.network = makeNcclThreadNetwork(bundle, maySpin);
  return target;
}

} // namespace suffuse::runtime
