//===- Stream.h - Streams, events and capture into graphs -----------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_CORE_STREAM_H
#define SUFFUSE_TEST_CUDA_STAND_IN_CORE_STREAM_H

#include "test/cuda-stand-in/Core/Context.h"
#include "test/cuda-stand-in/Core/Handles.h"
#include "test/cuda-stand-in/Core/Operation.h"

#include <thread>

namespace suffuse::standin {

/// Captured work. Each stream that took part is a lane, and clocks count the
/// nodes of lanes.
struct Graph {
  struct Node {
    std::shared_ptr<const Work> work;
    size_t lane = 0;
    Clock after;
  };
  std::vector<Node> nodes;
  size_t laneCount = 0;
};

struct Capture {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::thread::id thread;
  /// By lane. The first began the capture. Empty once it has ended.
  std::vector<Stream *> streams;
  Graph graph;
  /// It then takes no more work, and gives no graph.
  bool isSpoilt = false;
};

/// A point in a stream, as an event holds it.
struct Marker {
  Clock clock;
  /// Set if the clock counts the lanes of a capture, not queues.
  std::shared_ptr<Capture> capture;
};

class Stream {
public:
  /// A blocking stream synchronises with its context's legacy stream.
  Stream(std::shared_ptr<Context> context, bool blocking);
  Stream(const Stream &) = delete;
  ~Stream();

  const Context &getContext() const { return *context; }
  bool isCapturing() const { return captured.capture != nullptr; }
  Capture *getCapture() const { return captured.capture.get(); }
  /// The end of all work that has been enqueued, and not merely captured.
  const Clock &getClock() const { return clock; }

  void enqueue(std::string name, std::function<void(Operation &)> run);
  Marker mark();
  void waitFor(const Marker &marker);

  void beginCapture(CUstreamCaptureMode mode);
  Graph endCapture();
  void launch(const Graph &graph);

private:
  bool isLegacy() const { return context->legacyStream.get() == this; }
  void followLegacyRules();
  void refuseIfSpoilt() const;
  void joinCapture(const std::shared_ptr<Capture> &capture);

  std::shared_ptr<Context> context;
  bool blocking;
  /// The stream's own queue, then one for each further lane of its graphs.
  std::vector<size_t> queues;
  Clock clock;
  Marker captured;
  size_t lane = 0;
};

Handles<CUstream, Stream> &getStreamHandles();
/// Resolves the default stream too, in the current context.
std::shared_ptr<Stream> getStream(CUstream handle);
/// Also faults unless the stream's context is current.
std::shared_ptr<Stream> getCurrentContextStream(CUstream handle);

/// The end of all the work on a context's streams.
Clock getEndOfWork(const Context &context);
/// Waits for a context's work without ordering anything after it, for calls
/// that do block on hardware but do not promise to.
void drain(const Context &context);

/// Faults if a capture's mode forbids this thread the calls that CUDA deems
/// unsafe: those that allocate, free, load or wait.
void requireNoCaptureForbidsCall();

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_CORE_STREAM_H
