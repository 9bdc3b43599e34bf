//===- PortTraffic.h - Inputs from rank 0, and outputs made whole ---------===//

#ifndef SUFFUSE_LIB_RUNTIME_JOB_PORTTRAFFIC_H
#define SUFFUSE_LIB_RUNTIME_JOB_PORTTRAFFIC_H

#include "lib/Runtime/Job/Transfers.h"
#include "suffuse/Runtime.h"

namespace suffuse::runtime {

/// Stands between the caller of one process and its rank, which can use only
/// tensors that are whole here or are its own part. Used on the rank's thread.
class PortTraffic {
public:
  PortTraffic(const fb::BundleT &bundle, ProcessGroup &job, Device &device);

  /// Replaces each input that rank 0 holds with this rank's part.
  std::vector<InputTensor> scatter(std::span<const InputTensor> inputs,
                                   const WaitLimit &limit);
  /// Replaces each output that is wanted whole with room for this rank's part.
  std::vector<OutputTensor> reserve(std::span<const OutputTensor> outputs);
  /// Fills those outputs from the parts of all ranks.
  void gather(std::span<const OutputTensor> outputs, const WaitLimit &limit);
  void abandon() { transfers.abandon(); }
  /// Between calls. The next takes what it needs again.
  void release() {
    parts.clear();
    transfers.release();
  }

private:
  struct HostPart {
    Allocation memory;
    std::span<std::byte> bytes;
    std::vector<int64_t> strides;
  };

  const HostPart &getPart(const fb::PortT &port);
  void move(const fb::PortT &port, const Route &route, const Endpoints &ends,
            bool isOnGpu, const WaitLimit &limit);

  const fb::BundleT &bundle;
  Mesh mesh;
  int64_t rank;
  Device &device;
  std::map<const fb::PortT *, HostPart> parts;
  Transfers transfers;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_JOB_PORTTRAFFIC_H
