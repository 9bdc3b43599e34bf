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
};

/// What one communicator does in one group, as one operation.
struct Batch {
  std::shared_ptr<Communicator> communicator;
  std::shared_ptr<Stream> stream;
  std::vector<Transfer> transfers;
};

struct Group {
  std::vector<Batch> batches;
  std::vector<std::shared_ptr<Clique>> joinedCliques;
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
  if (result != ncclSuccess && groupDepth > 0)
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

ncclResult_t submit(const Group &group) {
  if (group.error != ncclSuccess)
    return group.error;
  for (const std::shared_ptr<Clique> &clique : group.joinedCliques) {
    Machine::get().waitUntil([&] { return clique->isComplete(); },
                             "the other ranks to call ncclCommInitRank");
    if (ncclResult_t result = checkDevices(*clique))
      return result;
  }
  for (const Batch &batch : group.batches) {
    checkBuffers(batch.transfers);
    batch.stream->enqueue("an NCCL group", [clique = batch.communicator->clique,
                                            transfers = batch.transfers,
                                            token =
                                                batch.communicator->workToken](
                                               Operation &operation) {
      for (const Transfer &transfer : transfers)
        ++Machine::get()
              .counters.libraryCalls[transfer.isSend ? "ncclSend" : "ncclRecv"];
      clique->start(operation, transfers);
    });
  }
  return ncclSuccess;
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

ncclResult_t addTransfer(bool isSend, const void *buffer, size_t count,
                         ncclDataType_t type, int peer, ncclComm_t handle,
                         cudaStream_t streamHandle) {
  std::shared_ptr<Communicator> communicator = communicators.get(handle);
  std::shared_ptr<Stream> stream = getStream(streamHandle);
  int device = communicator->context->device;
  require(&stream->getContext() == communicator->context.get(),
          "the stream belongs to device {}, and the communicator to device {}",
          stream->getContext().device, device);
  require(peer >= 0 && peer < communicator->clique->getSize(),
          "there is no rank {}", peer);
  Transfer transfer{isSend, communicator->rank,
                    peer,   reinterpret_cast<uint64_t>(buffer),
                    count,  getElementBytes(type)};
  require(transfer.address % transfer.elementBytes == 0, "{} is misaligned",
          buffer);
  if (count > 0)
    Machine::get().memory.locate(device, transfer.address,
                                 transfer.getRange().size());

  std::vector<Batch> &batches = openGroup.batches;
  auto batch = std::ranges::find(batches, communicator, &Batch::communicator);
  if (batch == batches.end())
    batch = batches.insert(batch, {communicator, stream});
  require(batch->stream == stream,
          "one group uses a communicator on two streams");
  batch->transfers.push_back(transfer);
  return submitUnlessGrouped();
}

ncclComm_t addCommunicator(const std::shared_ptr<Clique> &clique, int rank,
                           const std::shared_ptr<Context> &context) {
  return communicators.add(
      std::make_shared<Communicator>(Communicator{clique, rank, context}));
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

ncclResult_t ncclCommInitRank(ncclComm_t *handle, int size, ncclUniqueId id,
                              int rank) {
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
    deref(handle) = addCommunicator(clique, rank, context);
    openGroup.joinedCliques.push_back(clique);
    ncclResult_t result = submitUnlessGrouped();
    if (result != ncclSuccess)
      communicators.remove(std::exchange(*handle, nullptr));
    return result;
  });
}

ncclResult_t ncclCommInitAll(ncclComm_t *handles, int size,
                             const int *devices) {
  return enterNccl(__func__, [&] {
    requireNoCaptureForbidsCall();
    require(handles && size > 0, "there must be a rank");
    auto getDevice = [&](int rank) { return devices ? devices[rank] : rank; };
    auto clique = std::make_shared<Clique>(size);
    for (int rank = 0; rank < size; ++rank) {
      require(getDevice(rank) >= 0 &&
                  getDevice(rank) < Machine::get().settings.deviceCount,
              "there is no device {}", getDevice(rank));
      clique->join(rank, getDevice(rank));
    }
    if (ncclResult_t result = checkDevices(*clique))
      return result;
    // Like the runtime API under real NCCL, this never releases the contexts.
    for (int rank = 0; rank < size; ++rank)
      handles[rank] = addCommunicator(
          clique, rank, getContext(retainPrimaryContext(getDevice(rank))));
    return ncclSuccess;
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
    return addTransfer(true, buffer, count, type, peer, handle, stream);
  });
}

ncclResult_t ncclRecv(void *buffer, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t handle, cudaStream_t stream) {
  return enterNccl(__func__, [&] {
    return addTransfer(false, buffer, count, type, peer, handle, stream);
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t *error) {
  return enterNccl(__func__, [&] {
    communicators.get(handle);
    deref(error) = ncclSuccess;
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
