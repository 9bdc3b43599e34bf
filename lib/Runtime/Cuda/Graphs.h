//===- Graphs.h - Replays a call's segments as CUDA graphs ----------------===//
//
// A segment runs directly the first time that its key appears, because cuDNN
// and cuBLASLt load kernels and allocate on first use, which a capture forbids.
// The second time it is captured, and from then on it is one launch.
//
// Any thread can spoil a capture, by waiting for the whole GPU. The segment
// then runs directly on all ranks, since NCCL needs both ends of an exchange
// alike.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_GRAPHS_H
#define SUFFUSE_LIB_RUNTIME_CUDA_GRAPHS_H

#include "lib/Runtime/Cuda/Gpu.h"

#include <shared_mutex>

namespace suffuse::runtime {

/// Another rank, and the first exchange with it in some work.
struct Contact {
  int64_t peer, exchange;
};

/// What the host must do for the exchanges in a graph.
class GraphPeers {
public:
  virtual ~GraphPeers() = default;
  /// Waits until all of `contacts` have come, or throws MissingPeer. Returns
  /// whether they and this rank are all ready.
  virtual bool meet(std::span<const Contact> contacts, bool isReady) = 0;
  virtual void countSent(int64_t bytes) = 0;
  virtual int64_t getRankCount() const = 0;
};

class Graphs {
public:
  /// Holds `captures` in shared mode while it captures.
  Graphs(const Gpu &gpu, std::shared_mutex &captures)
      : gpu(gpu), captures(captures) {}

  void run(const SegmentKey &key, const std::function<void()> &body);
  /// Forgets every segment. A launch that is under way goes on.
  void clear() { segments.clear(); }

  void setPeers(GraphPeers *newPeers) { peers = newPeers; }
  bool isCapturing() const { return isInCapture; }
  /// For each exchange that runs directly.
  void noteExchange(std::span<const Contact> contacts, int64_t bytesSent);

private:
  struct Segment {
    Owned<CUgraphExec> graph;
    /// Each peer once.
    std::vector<Contact> contacts;
    int64_t bytesSent = 0;
    /// The run at which it is captured next. That doubles with each failure.
    int64_t runs = 0, captureAt = 1;
  };

  /// Null if something spoilt the capture.
  Owned<CUgraphExec> capture(const std::function<void()> &body);
  /// Returns whether the capture had been spoilt.
  bool discardCapture() const;
  bool haveAllCaptured(const Segment &segment) const;

  const Gpu &gpu;
  std::shared_mutex &captures;
  GraphPeers *peers = nullptr;
  int64_t addressVersion = 0;
  std::map<SegmentKey, Segment> segments;
  /// The segment that is running for the first time.
  Segment *fresh = nullptr;
  bool isInCapture = false;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CUDA_GRAPHS_H
