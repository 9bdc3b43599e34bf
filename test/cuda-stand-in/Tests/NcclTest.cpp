//===- NcclTest.cpp - Sends, receives, deadlocks and aborts ---------------===//

#include "test/cuda-stand-in/Tests/Support.h"

#include <nccl.h>

#include <thread>

using namespace suffuse::standin;

namespace {

/// Two ranks that one thread drives. Each has the numbers 10 rank + 0..3.
struct Pair {
  explicit Pair(bool blocks = true) {
    ncclUniqueId id;
    EXPECT_OK(ncclGetUniqueId(&id));
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = blocks;
    EXPECT_OK(ncclGroupStart());
    for (int rank : {0, 1})
      EXPECT_OK(ncclCommInitRankConfig(&comms[use(rank).device], 2, id, rank,
                                       &config));
    EXPECT_EQ(ncclGroupEnd(), blocks ? ncclSuccess : ncclInProgress);
    for (int rank : {0, 1})
      data[rank] = use(rank).upload(countFrom(10 * rank, 4));
  }

  Gpu &use(int rank) {
    EXPECT_OK(cuCtxSetCurrent(gpus[rank].context));
    return gpus[rank];
  }
  void send(int rank, size_t index, size_t count = 1) {
    EXPECT_OK(ncclSend(asPointer(data[rank] + 4 * index), count, ncclFloat,
                       1 - rank, comms[rank], gpus[rank].stream));
  }
  void receive(int rank, size_t index, size_t count = 1) {
    EXPECT_OK(ncclRecv(asPointer(data[rank] + 4 * index), count, ncclFloat,
                       1 - rank, comms[rank], gpus[rank].stream));
  }
  Floats download(int rank) { return use(rank).download(data[rank], 4); }

  Gpu gpus[2] = {Gpu(0), Gpu(1)};
  ncclComm_t comms[2] = {};
  CUdeviceptr data[2] = {};
};

TEST(Nccl, ThreadsPassValuesRoundARingInAGraph) {
  ncclUniqueId id;
  EXPECT_OK(ncclGetUniqueId(&id));
  auto runRank = [&](int rank) {
    Gpu gpu(rank);
    ncclComm_t comm = nullptr;
    EXPECT_OK(ncclCommInitRankConfig(&comm, 3, id, rank, nullptr));
    CUdeviceptr own = gpu.upload(countFrom(rank, 1)),
                incoming = gpu.allocate(4);
    CUgraphExec graph = gpu.capture([&] {
      EXPECT_OK(ncclGroupStart());
      EXPECT_OK(ncclSend(asPointer(own), 1, ncclFloat, (rank + 1) % 3, comm,
                         gpu.stream));
      EXPECT_OK(ncclRecv(asPointer(incoming), 1, ncclFloat, (rank + 2) % 3,
                         comm, gpu.stream));
      EXPECT_OK(ncclGroupEnd());
      EXPECT_OK(cuMemcpyDtoDAsync(own, incoming, 4, gpu.stream));
    });
    for (int step = 0; step < 5; ++step)
      EXPECT_OK(cuGraphLaunch(graph, gpu.stream));
    EXPECT_EQ(gpu.download(own, 1)[0], (rank + 1) % 3);
    EXPECT_OK(cuGraphExecDestroy(graph));
    EXPECT_OK(ncclCommDestroy(comm));
  };
  std::jthread threads[] = {std::jthread(runRank, 0), std::jthread(runRank, 1),
                            std::jthread(runRank, 2)};
}

TEST(Nccl, StaysPendingAndMatchesInOrder) {
  Pair pair;
  pair.send(0, 3);
  pair.send(0, 1);
  EXPECT_EQ(cuStreamQuery(pair.use(0).stream), CUDA_ERROR_NOT_READY);
  pair.receive(1, 0);
  pair.receive(1, 1);
  EXPECT_EQ(pair.download(1), (Floats{3, 1, 12, 13}));
}

TEST(Nccl, AnAbortReleasesOnlyItsOwnRank) {
  Pair pair;
  pair.receive(1, 0);
  EXPECT_OK(ncclCommAbort(pair.comms[0]));
  EXPECT_EQ(cuStreamQuery(pair.use(1).stream), CUDA_ERROR_NOT_READY);
  std::jthread aborter([&] { EXPECT_OK(ncclCommAbort(pair.comms[1])); });
  EXPECT_OK(cuStreamSynchronize(pair.use(1).stream));
}

TEST(Nccl, GathersInPlace) {
  Pair pair;
  for (int rank : {0, 1})
    EXPECT_OK(ncclAllGather(asPointer(pair.data[rank] + 8 * rank),
                            asPointer(pair.data[rank]), 2, ncclFloat,
                            pair.comms[rank], pair.gpus[rank].stream));
  for (int rank : {0, 1})
    EXPECT_EQ(pair.download(rank), (Floats{0, 1, 12, 13}));
}

TEST(Nccl, ANonBlockingCallQueuesNothingUntilItIsPolled) {
  Pair pair(/*blocks=*/false);
  ncclResult_t state = ncclInProgress;
  EXPECT_OK(ncclCommGetAsyncError(pair.comms[0], &state));
  EXPECT_EQ(ncclSend(asPointer(pair.data[0]), 1, ncclFloat, 1, pair.comms[0],
                     pair.gpus[0].stream),
            ncclInProgress);
  EXPECT_OK(cuStreamQuery(pair.use(0).stream));
  EXPECT_OK(ncclCommGetAsyncError(pair.comms[0], &state));
  EXPECT_OK(state);
  EXPECT_EQ(cuStreamQuery(pair.use(0).stream), CUDA_ERROR_NOT_READY);
  EXPECT_OK(ncclCommAbort(pair.comms[0]));
}

TEST(NcclFault, ACallBeforeTheLastHasEnded) {
  expectFault("still in progress",
              [](Gpu &) { Pair(/*blocks=*/false).send(0, 0); });
}

TEST(Nccl, RefusesOneDeviceTwice) {
  ncclComm_t comms[2];
  ncclUniqueId id;
  EXPECT_OK(ncclGetUniqueId(&id));
  auto join = [&](int rank) {
    Gpu gpu;
    EXPECT_EQ(ncclCommInitRankConfig(&comms[rank], 2, id, rank, nullptr),
              ncclInvalidUsage);
    EXPECT_THAT(ncclGetLastError(nullptr), testing::HasSubstr("Duplicate GPU"));
  };
  std::jthread threads[] = {std::jthread(join, 0), std::jthread(join, 1)};
}

TEST(Nccl, AFailedCallDropsItsGroup) {
  runWith({{"FAIL", "ncclRecv"}}, [] {
    Pair pair;
    EXPECT_OK(ncclGroupStart());
    pair.send(0, 0);
    EXPECT_EQ(ncclRecv(asPointer(pair.data[0] + 4), 1, ncclFloat, 1,
                       pair.comms[0], pair.gpus[0].stream),
              ncclSystemError);
    EXPECT_EQ(ncclGroupEnd(), ncclSystemError);
    EXPECT_OK(cuStreamQuery(pair.use(0).stream));
  });
}

void expectPairFault(const std::string &pattern,
                     const std::function<void(Pair &)> &body) {
  auto run = [&](Gpu &) {
    Pair pair;
    body(pair);
  };
  expectFault(pattern, run, {{"PATIENCE", "0"}});
}

TEST(NcclFault, Unmatched) {
  expectPairFault(
      "would hang.*unmatched ncclRecv of 4 bytes by rank 1 from rank 0",
      [](Pair &pair) {
        pair.receive(1, 0);
        pair.download(1);
      });
  expectPairFault("unmatched ncclSend.*which has left", [](Pair &pair) {
    pair.send(0, 0);
    ncclCommDestroy(pair.comms[1]);
  });
  expectPairFault("Release: would hang.*unmatched ncclSend",
                  [](Pair &pair) { pair.send(0, 0); });
}

TEST(NcclFault, MismatchedSizes) {
  expectPairFault("rank 0 sends 2 x 4 bytes, and rank 1 receives 3 x 4",
                  [](Pair &pair) {
                    pair.send(0, 0, 2);
                    pair.receive(1, 0, 3);
                  });
}

TEST(NcclFault, UngroupedCycle) {
  expectPairFault("deadlock", [](Pair &pair) {
    for (int rank : {0, 1}) {
      pair.send(rank, 0);
      pair.receive(rank, 1);
    }
  });
}

TEST(NcclFault, BuffersAreCheckedLikeAnyOther) {
  expectPairFault("cuMemcpyDtoHAsync.*uninitialised", [](Pair &pair) {
    pair.data[0] = pair.use(0).allocate(4);
    pair.send(0, 0);
    pair.receive(1, 0);
    pair.download(1);
  });
  expectPairFault("no event or synchronisation", [](Pair &pair) {
    pair.send(0, 0);
    cuMemsetD8Async(pair.data[0], 0, 4, pair.use(0).createStream());
    pair.receive(1, 0);
  });
}

TEST(NcclFault, OneCommunicatorOnUnorderedStreams) {
  expectPairFault("communicator is used on two streams", [](Pair &pair) {
    pair.send(0, 0);
    pair.gpus[0].stream = pair.use(0).createStream();
    pair.send(0, 1);
  });
}

TEST(NcclFault, AGraphOutlivesItsCommunicator) {
  for (auto *end : {ncclCommDestroy, ncclCommAbort})
    expectPairFault("graphs to be destroyed", [&](Pair &pair) {
      pair.use(0).capture([&] { pair.send(0, 0); });
      end(pair.comms[0]);
    });
}

} // namespace
