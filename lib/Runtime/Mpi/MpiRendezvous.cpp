//===- MpiRendezvous.cpp - Processes that reach each other through MPI ----===//

#include "lib/Runtime/Mpi/MpiApi.h"
#include "lib/Support/Fail.h"

namespace suffuse::runtime {

namespace {
class MpiRendezvous final : public Rendezvous {
public:
  explicit MpiRendezvous(const Launch &launch) : launch(launch) {}

  std::string_view getName() const override { return "MPI"; }
  void connect(std::function<void()> onEnded) override;

  void disconnect() override {
    if (ownsMpi)
      mpi.MPI_Finalize.address();
  }

  Request send(Channel channel, int peer, int tag,
               std::span<const std::byte> bytes) override {
    return post(mpi.MPI_Isend, channel, peer, tag, bytes);
  }

  Request receive(Channel channel, int peer, int tag,
                  std::span<std::byte> bytes) override {
    return post(mpi.MPI_Irecv, channel, peer, tag, bytes);
  }

  std::optional<Envelope> probe() override {
    int isThere = 0, length = 0;
    MpiStatus status{};
    mpi.call(mpi.MPI_Iprobe, MpiApi::any, MpiApi::any, control, &isThere,
             &status);
    if (!isThere)
      return std::nullopt;
    mpi.call(mpi.MPI_Get_count, &status, mpi.byte, &length);
    return Envelope{status.source, status.tag, static_cast<size_t>(length)};
  }

  bool test(Request request, int peer) override {
    auto *own = static_cast<MpiRequest>(request);
    return mpi.test(own, peer);
  }

  void cancelReceive(Request request) override {
    auto *own = static_cast<MpiRequest>(request);
    mpi.MPI_Cancel.address(&own);
  }

  void forgetSend(Request request) override {
    auto *own = static_cast<MpiRequest>(request);
    mpi.MPI_Request_free.address(&own);
  }

  /// The old one is kept, since MPI may still hold sends on it.
  Request renewDataChannel() override {
    MpiRequest request = nullptr;
    mpi.call(mpi.MPI_Comm_idup, control, &data, &request);
    return request;
  }

private:
  Request post(const auto &function, Channel channel, int peer, int tag,
               auto bytes) const {
    MpiRequest request = nullptr;
    mpi.call(function, bytes.data(), bytes.size(), mpi.byte, peer, tag,
             channel == Channel::Control ? control : data, &request);
    return request;
  }

  const MpiApi &mpi = MpiApi::get();
  Launch launch;
  MpiComm control = nullptr, data = nullptr;
  bool ownsMpi = false;
  std::function<void()> onFinalize;
};
} // namespace

void MpiRendezvous::connect(std::function<void()> onEnded) {
  int wasStarted = 0, wasEnded = 0, level = 0, rank = 0, size = 0;
  mpi.call(mpi.MPI_Initialized, &wasStarted);
  mpi.call(mpi.MPI_Finalized, &wasEnded);
  if (wasEnded)
    fail("MPI has already been finalized");
  if (!wasStarted)
    mpi.call(mpi.MPI_Init_thread, nullptr, nullptr, MpiApi::threadMultiple,
             &level);
  mpi.call(mpi.MPI_Query_thread, &level);
  if (level < MpiApi::threadMultiple)
    fail("MPI was started without MPI_THREAD_MULTIPLE, which Suffuse needs");
  mpi.call(mpi.MPI_Comm_rank, mpi.world, &rank);
  mpi.call(mpi.MPI_Comm_size, mpi.world, &size);
  if (rank != launch.rank || size != launch.size)
    fail("the launcher made this rank {} of {}, but Open MPI sees rank {} of "
         "{}; use its own mpirun or 'srun --mpi=pmix', or set SUFFUSE_MPI=0 to "
         "run each process alone",
         launch.rank, launch.size, rank, size);

  mpi.call(mpi.MPI_Comm_dup, mpi.world, &control);
  mpi.call(mpi.MPI_Comm_set_errhandler, control, mpi.errorsReturn);
  mpi.call(mpi.MPI_Comm_dup, control, &data);

  // MPI_Finalize, whoever calls it, first deletes this attribute.
  auto copy = [](MpiComm, int, void *, void *, void *, int *isKept) {
    return *isKept = 0;
  };
  auto finalize = [](MpiComm, int, void *attribute, void *) {
    static_cast<MpiRendezvous *>(attribute)->onFinalize();
    return 0;
  };
  onFinalize = std::move(onEnded);
  int key = 0;
  mpi.call(mpi.MPI_Comm_create_keyval, +copy, +finalize, &key, nullptr);
  mpi.call(mpi.MPI_Comm_set_attr, mpi.self, key, this);
  ownsMpi = !wasStarted;
}

std::unique_ptr<Rendezvous> makeMpiRendezvous(const Launch &launch) {
  return std::make_unique<MpiRendezvous>(launch);
}

} // namespace suffuse::runtime
