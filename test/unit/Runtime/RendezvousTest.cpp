//===- RendezvousTest.cpp - A job on a transport that is not MPI ----------===//

#include "lib/Bundle/Format.h"
#include "lib/Runtime/Job/ProcessGroup.h"
#include "test/unit/Runtime/TestSupport.h"

#include <list>

using namespace suffuse;
using namespace suffuse::runtime;

namespace {
struct Message {
  /// The channel's number, the sender, the receiver and the tag.
  std::array<int, 4> address;
  std::vector<std::byte> bytes;
};

struct Wire {
  std::mutex mutex;
  std::list<Message> messages;
};

/// Threads stand for processes. A send is done at once.
class ThreadRendezvous final : public Rendezvous {
public:
  ThreadRendezvous(Wire &wire, int rank) : wire(wire), rank(rank) {}

  std::string_view getName() const override { return "threads"; }
  void connect(std::function<void()>) override {}
  void disconnect() override {}

  Request send(Channel channel, int peer, int tag,
               std::span<const std::byte> bytes) override {
    std::scoped_lock lock(wire.mutex);
    wire.messages.push_back(
        {{number(channel), rank, peer, tag}, {bytes.begin(), bytes.end()}});
    return nullptr;
  }

  Request receive(Channel channel, int peer, int tag,
                  std::span<std::byte> bytes) override {
    std::scoped_lock lock(wire.mutex);
    Receive &made = receives.emplace_back(
        Receive{{number(channel), peer, rank, tag}, bytes});
    deliver();
    return &made;
  }

  std::optional<Envelope> probe() override {
    std::scoped_lock lock(wire.mutex);
    for (const auto &[address, bytes] : wire.messages)
      if (address[0] == 0 && address[2] == rank)
        return Envelope{address[1], address[3], bytes.size()};
    return std::nullopt;
  }

  bool test(Request request, int) override {
    std::scoped_lock lock(wire.mutex);
    deliver();
    return !request || receives.remove_if([&](const Receive &each) {
      return &each == request && each.isDone;
    }) > 0;
  }

  void cancelReceive(Request request) override {
    std::scoped_lock lock(wire.mutex);
    static_cast<Receive *>(request)->isDone = true;
  }
  void forgetSend(Request) override {}

  Request renewDataChannel() override {
    ++dataChannel;
    return nullptr;
  }

private:
  struct Receive {
    std::array<int, 4> address;
    std::span<std::byte> bytes;
    bool isDone = false;
  };

  int number(Channel channel) const {
    return channel == Channel::Control ? 0 : dataChannel;
  }

  void deliver() {
    for (Receive &each : receives) {
      auto message =
          std::ranges::find(wire.messages, each.address, &Message::address);
      if (each.isDone || message == wire.messages.end())
        continue;
      std::ranges::copy(message->bytes, each.bytes.begin());
      wire.messages.erase(message);
      each.isDone = true;
    }
  }

  Wire &wire;
  int rank, dataChannel = 1;
  std::list<Receive> receives;
};
} // namespace

/// Runs `body` as each of two processes.
static void runJob(const std::function<void(Job &, Session &)> &body) {
  Wire wire;
  auto runProcess = [&](int rank) {
    ProcessGroup group({rank, 2},
                       std::make_unique<ThreadRendezvous>(wire, rank));
    group.join(Seconds(60));
    Session session({.threads = 1, .job = &group});
    body(group, session);
    group.leave();
  };
  std::jthread other(runProcess, 1);
  runProcess(0);
}

TEST(Rendezvous, CarriesExchangesAndFailures) {
  runJob([](Job &job, Session &session) {
    Program program = session.loadBytes(encodeBundle(makeLoopBundle()));
    EXPECT_FAILS(runOnce(program, {countUp(6 - job.getRank())}),
                 "rank 1: input 'x' takes 24 bytes");
    EXPECT_EQ(runOnce(program, {{1, 2, 3, 4, 5, 6}}),
              (Floats{5, 7, 9, 11, 13, 15}));
  });
}

TEST(Rendezvous, EachProcessMayGiveItsPartOfAWeight) {
  runJob([](Job &job, Session &session) {
    Program program = session.loadBytes(encodeBundle(makeWeightedBundle()));
    EXPECT_EQ(program.getWeightParts()[0].shape, (Shape{2, 2}));
    float first = 2 * job.getRank();
    Floats part = {first, first + 1, first + 4, first + 5};
    program.setWeights({{.port = program.getWeights()[0],
                         .bytes = std::as_bytes(std::span(part)),
                         .holding = Holding::Part}});
    EXPECT_EQ(runOnce(program, {{1, 10}}), (Floats{80, 102, 124, 146}));
  });
}

TEST(Rendezvous, AnUpdateThatOneProcessLeavesOutIsRefused) {
  runJob([](Job &job, Session &session) {
    Program program = session.loadBytes(encodeBundle(makeWeightedBundle()));
    Floats old = countUp(8), zeros(8);
    program.setWeights(
        {{program.getWeights()[0], std::as_bytes(std::span(old))}});
    std::vector<WeightTensor> update;
    if (job.getRank() == 0)
      update.push_back(
          {program.getWeights()[0], std::as_bytes(std::span(zeros))});
    EXPECT_FAILS(program.updateWeights(update), "the hash of weight 'w'");
    EXPECT_EQ(runOnce(program, {{1, 10}}), (Floats{80, 102, 124, 146}));
  });
}
