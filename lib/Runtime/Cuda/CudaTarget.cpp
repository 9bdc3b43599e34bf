//===- CudaTarget.cpp - Puts ranks on GPUs and picks their transport ------===//

#include "lib/Runtime/Comm/ThreadNetwork.h"
#include "lib/Runtime/Cpu/Cores.h"
#include "lib/Runtime/Cuda/BorrowedGpuMemory.h"
#include "lib/Runtime/Cuda/CudaDevice.h"
#include "lib/Runtime/Cuda/NcclCommunicator.h"
#include "lib/Runtime/Job/ProcessGroup.h"
#include "lib/Runtime/Job/ProcessNetwork.h"
#include "lib/Runtime/Target.h"
#include "lib/Support/Fail.h"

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

static std::vector<int> assignGpus(const RankShare &ranks,
                                   std::span<const int64_t> chosen, int count) {
  for (int64_t gpu : chosen)
    checkGpu(gpu, count);
  std::vector<int> ordinals(ranks.total);
  for (int64_t index = 0; index < ranks.count; ++index) {
    int64_t place = ranks.localRank + index;
    ordinals[ranks.first + index] =
        chosen.empty() ? place % count : chosen[place % chosen.size()];
  }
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

static bool readSwitch(const char *variable, bool byDefault) {
  const char *given = std::getenv(variable);
  std::string_view text = given ? given : "";
  if (!text.empty() && text != "0" && text != "1")
    fail("{} must be 0 or 1, not {:?}", variable, text);
  return text.empty() ? byDefault : text == "1";
}

namespace {
class CudaTarget final : public Target {
public:
  CudaTarget(const RankShare &ranks, std::span<const int64_t> gpus)
      : group(ranks.group), maySpin(ranks.coreSharers <= countUsableCores()),
        gpuCount(countGpus()), ordinals(assignGpus(ranks, gpus, gpuCount)),
        isShared(hasRepeats(ordinals)) {
    constexpr const char *graphsVariable = "SUFFUSE_CUDA_GRAPHS";
    bool allowsGraphs = readSwitch(graphsVariable, true);
    session.tunes = readSwitch("SUFFUSE_CUDA_TUNE", false);
    if (group) {
      int ordinal = ordinals[ranks.first];
      isShared = hasRepeats(group->await(
          {.purpose = "choose a GPU",
           .agreements = {{graphsVariable, allowsGraphs ? "1" : "0"}},
           .note = group->getHost() + ' ' + identifyGpu(ordinal),
           .sharesNotes = true}));
    }
    // Between ranks that share a GPU, the host waits in every exchange.
    session.usesGraphs = allowsGraphs && !isShared;
  }

  std::unique_ptr<Device> makeDevice(int64_t rank) override {
    leaveOpenMpPlace();
    return std::make_unique<CudaDevice>(rank, ordinals[rank], session);
  }

  std::unique_ptr<Network> makeNetwork(const fb::BundleT &bundle) override {
    if (group && isShared)
      return makeProcessNetwork(bundle, *group, /*isHostMemory=*/false,
                                maySpin);
    if (group)
      return makeNcclJobNetwork(bundle, *group, maySpin);
    if (isShared)
      return std::make_unique<ThreadNetwork>(bundle, maySpin);
    return makeNcclThreadNetwork(bundle, maySpin);
  }

  /// Waiting for a whole GPU fails during a capture on any thread, and spoils
  /// it.
  void tryToCall(const std::function<void()> &code) override {
    if (std::unique_lock lock(session.captures, std::try_to_lock); lock)
      code();
  }

  bool takesGpuTensors() const override { return true; }

  std::unique_ptr<BorrowedMemory>
  borrow(std::span<const InputTensor> tensors) override {
    for (const InputTensor &tensor : tensors)
      checkGpu(tensor.gpu->device, gpuCount);
    return borrowGpuTensors(tensors, session.addresses);
  }

private:
  ProcessGroup *group;
  bool maySpin;
  int gpuCount;
  /// By rank, for those of this process.
  std::vector<int> ordinals;
  /// Whether two ranks have one GPU, which NCCL refuses.
  bool isShared;
  CudaSession session;
};
} // namespace

std::unique_ptr<Target> openCudaTarget(const RankShare &ranks,
                                       std::span<const int64_t> gpus) {
  return std::make_unique<CudaTarget>(ranks, gpus);
}

} // namespace suffuse::runtime
