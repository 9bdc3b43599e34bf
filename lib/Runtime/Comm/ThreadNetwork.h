//===- ThreadNetwork.h - Exchanges between ranks of one process -----------===//
//
// In each exchange, a link joins every sender to each of its receivers. Both
// ends post their buffers when they start. Whichever of the two first waits
// with both posted copies straight from one buffer to the other, so a wait
// depends on nothing but the peers having started.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_COMM_THREADNETWORK_H
#define SUFFUSE_LIB_RUNTIME_COMM_THREADNETWORK_H

#include "lib/Runtime/Communicator.h"
#include "lib/Runtime/Device.h"

namespace suffuse::runtime {

class ThreadNetwork final : public Network {
public:
  /// `maySpin` says that every thread has a core to itself.
  ThreadNetwork(const fb::BundleT &bundle, bool maySpin);
  ~ThreadNetwork() override;

  std::unique_ptr<Communicator> connect(int64_t rank, Device &device,
                                        Executable &) override;
  void open() override;

private:
  struct Link;
  struct Share;
  struct Member;
  class Connection;

  std::vector<std::unique_ptr<Link>> links;
  std::vector<std::unique_ptr<Member>> members;
  bool maySpin;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_COMM_THREADNETWORK_H
