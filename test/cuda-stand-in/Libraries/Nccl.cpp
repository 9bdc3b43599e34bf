//===- Nccl.cpp - The functions of NCCL -----------------------------------===//

#include "test/cuda-stand-in/Core/Machine.h"
#include "test/cuda-stand-in/Core/Stream.h"
#include "test/cuda-stand-in/Libraries/ProcessClique.h"

#include <nccl.h>

#include <cstring>
#include <utility>

using namespace suffuse::standin;

namespace {

struct Communicator {
  std::shared_ptr<Clique> clique;
  int rank = 0;
  std::shared_ptr<Context> context;
  /// Shared with all of its work that is queued or in a graph.
  std::shared_ptr<bool> workToken = std::make_shared<bool>();
  bool isBlocking = true;
  /// What a non-blocking call has left to do. It gets on only when asked about.
  std::function<ncclResult_t()> unfinished;
  ncclResult_t state = ncclSuccess;
};

/// What one communicator does in one group, as one operation.
struct Batch {
  std::shared_ptr<Communicator> communicator;
  std::shared_ptr<Stream> stream;
  std::vector<Transfer> transfers;
  /// For the counters.
  std::vector<const char *> functions;
};

struct Group {
  std::vector<Batch> batches;
  std::vector<std::shared_ptr<Communicator>> joiners;
  ncclResult_t error = ncclSuccess;
};

Handles<ncclComm_t, Communicator> communicators("communicator");
/// By unique id. Null until the first rank joins.
auto &cliques = *new std::map<uintptr_t, std::shared_ptr<Clique>>;

thread_local int groupDepth = 0;
thread_local Group openGroup;
thread_local std::string lastError;

template <typename Body>
ncclResult_t enterNccl(std::string_view function, Body body) {
  auto result = enterLibrary<ncclResult_t>(
      function, {ncclInvalidUsage, ncclSystemError}, body);
  if (result == ncclSystemError)
    lastError =
        fmt::format("{} failed as SUFFUSE_STAND_IN_FAIL asked", function);
  if (result != ncclSuccess && result != ncclInProgress && groupDepth > 0)
    openGroup.error = result;
  return result;
}

ncclResult_t checkDevices(const Clique &clique) {
  if (!clique.hasDuplicateDevice())
    return ncclSuccess;
  lastError = "Duplicate GPU detected: two ranks are on one device";
  return ncclInvalidUsage;
}

void checkBuffers(const std::vector<Transfer> &transfers) {
  for (const Transfer &receive : transfers)
    for (const Transfer &other : transfers)
      require(
          receive.isSend || &receive == &other ||
              std::max(receive.address, other.address) >=
                  std::min(receive.getRange().end, other.getRange().end),
          "the receive buffer at {:#x} overlaps another buffer of its group",
          receive.address);
}

void enqueue(Stream &stream, const Communicator &communicator,
             const std::vector<Transfer> &transfers,
             const std::vector<const char *> &functions) {
  stream.enqueue("an NCCL group",
                 [=, clique = communicator.clique,
                  token = communicator.workToken](Operation &operation) {
                   for (const char *function : functions)
                     ++Machine::get().counters.libraryCalls[function];
                   clique->start(operation, transfers);
                 });
}

ncclResult_t submit(const Group &group) {
  if (group.error != ncclSuccess)
    return group.error;
  ncclResult_t status = ncclSuccess;
  auto leaveUnfinished = [&](Communicator &communicator,
                             std::function<ncclResult_t()> rest) {
    communicator.unfinished = std::move(rest);
    status = communicator.state = ncclInProgress;
  };
  for (const std::shared_ptr<Communicator> &joiner : group.joiners) {
    const Clique &clique = *joiner->clique;
    if (!joiner->isBlocking) {
      leaveUnfinished(*joiner, [&clique] {
        return clique.isComplete() ? checkDevices(clique) : ncclInProgress;
      });
      continue;
    }
    Machine::get().waitUntil([&] { return clique.isComplete(); },
                             "the other ranks to join");
    if (ncclResult_t result = checkDevices(clique))
      return result;
  }
  for (const Batch &batch : group.batches) {
    checkBuffers(batch.transfers);
    auto rest = [&communicator = *batch.communicator, stream = batch.stream,
                 transfers = batch.transfers, functions = batch.functions] {
      enqueue(*stream, communicator, transfers, functions);
      return ncclSuccess;
    };
    if (batch.communicator->isBlocking)
      rest();
    else
      leaveUnfinished(*batch.communicator, rest);
  }
  return status;
}

/// A call outside a group is a group of its own.
ncclResult_t submitUnlessGrouped() {
  return groupDepth > 0 ? ncclSuccess : submit(std::exchange(openGroup, {}));
}

unsigned getElementBytes(ncclDataType_t type) {
  switch (type) {
  case ncclInt8:
  case ncclUint8:
    return 1;
  case ncclFloat16:
  case ncclBfloat16:
    return 2;
  case ncclInt32:
  case ncclUint32:
  case ncclFloat32:
    return 4;
  case ncclInt64:
  case ncclUint64:
  case ncclFloat64:
    return 8;
  default:
    fail(CUDA_ERROR_NOT_SUPPORTED, "the stand-in lacks type {}",
         fmt::underlying(type));
  }
}

/// The open group's batch for one more call of `function`.
Batch &openBatch(const char *function, ncclComm_t handle,
                 cudaStream_t streamHandle) {
  std::shared_ptr<Communicator> communicator = communicators.get(handle);
  std::shared_ptr<Stream> stream = getStream(streamHandle);
  require(communicator->state == ncclSuccess,
          "the communicator's last call has failed, or is still in progress");
  require(&stream->getContext() == communicator->context.get(),
          "the stream belongs to device {}, and the communicator to device {}",
          stream->getContext().device, communicator->context->device);
  std::vector<Batch> &batches = openGroup.batches;
  auto batch = std::ranges::find(batches, communicator, &Batch::communicator);
  if (batch == batches.end())
    batch = batches.insert(batch, {communicator, stream});
  require(batch->stream == stream,
          "one group uses a communicator on two streams");
  batch->functions.push_back(function);
  return *batch;
}

void addTransfer(Batch &batch, bool isSend, const void *buffer, size_t count,
                 ncclDataType_t type, int peer) {
  const Communicator &communicator = *batch.communicator;
  require(peer >= 0 && peer < communicator.clique->getSize(),
          "there is no rank {}", peer);
  Transfer transfer{isSend, communicator.rank,
                    peer,   reinterpret_cast<uint64_t>(buffer),
                    count,  getElementBytes(type)};
  require(transfer.address % transfer.elementBytes == 0, "{} is misaligned",
          buffer);
  if (count > 0)
    Machine::get().memory.locate(communicator.context->device, transfer.address,
                                 transfer.getRange().size());
  batch.transfers.push_back(transfer);
}

/// Real NCCL does not return from destroy or abort while a graph that captured
/// the communicator exists.
void waitUntilUnused(const Communicator &communicator) {
  Machine::get().waitUntil(
      [&] { return communicator.workToken.use_count() == 1; },
      "the communicator's work to end and its graphs to be destroyed");
}

} // namespace

ncclResult_t ncclGetVersion(int *version) {
  return enterNccl(__func__, [&] { deref(version) = NCCL_VERSION_CODE; });
}

const char *ncclGetErrorString(ncclResult_t result) {
  switch (result) {
  case ncclSuccess:
    return "no error";
  case ncclSystemError:
    return "unhandled system error";
  case ncclInvalidUsage:
    return "invalid usage";
  default:
    return "unknown result code";
  }
}

const char *ncclGetLastError(ncclComm_t) {
  if (std::string fault = Machine::get().getFaultMessage(); !fault.empty())
    lastError = fault;
  return lastError.c_str();
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  return enterNccl(__func__, [&] {
    deref(id) = {};
    // An id holds a key, or else no key and then the path of a folder.
    if (auto folder = ProcessClique::makeFolder()) {
      size_t room = sizeof id->internal - sizeof(uintptr_t) - 1;
      require(folder->string().size() <= room, "the path {} is too long",
              folder->string());
      folder->string().copy(id->internal + sizeof(uintptr_t), room);
      return;
    }
    uintptr_t key = takeHandleValue();
    cliques[key] = nullptr;
    std::memcpy(id->internal, &key, sizeof key);
  });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *handle, int size,
                                    ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
  return enterNccl(__func__, [&] {
    requireNoCaptureForbidsCall();
    uintptr_t key = 0;
    std::memcpy(&key, id.internal, sizeof key);
    require(size > 0, "there must be a rank");
    std::shared_ptr<Clique> clique;
    if (const char *folder = id.internal + sizeof key; key == 0 && *folder) {
      clique = std::make_shared<ProcessClique>(size, folder);
    } else {
      require(cliques.contains(key),
              "the id is not from ncclGetUniqueId in this process");
      if (!cliques[key])
        cliques[key] = std::make_shared<Clique>(size);
      clique = cliques[key];
    }
    require(clique->getSize() == size, "another rank said {} ranks, not {}",
            clique->getSize(), size);
    std::shared_ptr<Context> context = getCurrentContext();
    clique->join(rank, context->device);
    auto communicator =
        std::make_shared<Communicator>(Communicator{clique, rank, context});
    communicator->isBlocking = !config || config->blocking != 0;
    deref(handle) = communicators.add(communicator);
    openGroup.joiners.push_back(communicator);
    ncclResult_t result = submitUnlessGrouped();
    if (result != ncclSuccess && result != ncclInProgress)
      communicators.remove(std::exchange(*handle, nullptr));
    return result;
  });
}

ncclResult_t ncclGroupStart() {
  return enterNccl(__func__, [] { ++groupDepth; });
}

ncclResult_t ncclGroupEnd() {
  // The group closes even if the call fails.
  bool wasOpen = groupDepth > 0;
  groupDepth -= wasOpen;
  Group closed = groupDepth == 0 ? std::exchange(openGroup, {}) : Group();
  return enterNccl(__func__, [&] {
    require(wasOpen, "no group is open");
    return submit(std::exchange(closed, {}));
  });
}

ncclResult_t ncclSend(const void *buffer, size_t count, ncclDataType_t type,
                      int peer, ncclComm_t handle, cudaStream_t stream) {
  return enterNccl(__func__, [&] {
    addTransfer(openBatch("ncclSend", handle, stream), true, buffer, count,
                type, peer);
    return submitUnlessGrouped();
  });
}

ncclResult_t ncclRecv(void *buffer, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t handle, cudaStream_t stream) {
  return enterNccl(__func__, [&] {
    addTransfer(openBatch("ncclRecv", handle, stream), false, buffer, count,
                type, peer);
    return submitUnlessGrouped();
  });
}

ncclResult_t ncclAllGather(const void *own, void *all, size_t count,
                           ncclDataType_t type, ncclComm_t handle,
                           cudaStream_t stream) {
  return enterNccl(__func__, [&] {
    Batch &batch = openBatch("ncclAllGather", handle, stream);
    for (int peer = 0; peer < batch.communicator->clique->getSize(); ++peer) {
      void *slot =
          static_cast<char *>(all) + peer * count * getElementBytes(type);
      if (peer == batch.communicator->rank && slot == own)
        continue;
      addTransfer(batch, true, own, count, type, peer);
      addTransfer(batch, false, slot, count, type, peer);
    }
    return submitUnlessGrouped();
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t *state) {
  return enterNccl(__func__, [&] {
    Communicator &communicator = *communicators.get(handle);
    if (communicator.state == ncclInProgress) {
      try {
        communicator.state = communicator.unfinished();
      } catch (const Refusal &) {
        communicator.state = ncclUnhandledCudaError;
      }
    }
    if (communicator.state != ncclInProgress)
      communicator.unfinished = {};
    deref(state) = communicator.state;
  });
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  return enterNccl(__func__, [&] {
    if (!handle)
      return;
    std::shared_ptr<Communicator> communicator = communicators.remove(handle);
    // Transfers that hardware would have finished by now are not lost.
    Machine::get().scheduler.runReadyWork();
    communicator->clique->abort(communicator->rank);
    waitUntilUnused(*communicator);
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  return enterNccl(__func__, [&] {
    if (!handle)
      return;
    requireNoCaptureForbidsCall();
    std::shared_ptr<Communicator> communicator = communicators.remove(handle);
    waitUntilUnused(*communicator);
    communicator->clique->leave(communicator->rank);
  });
}
