//===- Stream.cpp - Streams, events and capture into graphs ---------------===//

#include "test/cuda-stand-in/Core/Stream.h"
#include "test/cuda-stand-in/Core/Machine.h"

#include <utility>

namespace suffuse::standin {
namespace {

std::vector<const Capture *> &getOngoingCaptures() {
  static auto &captures = *new std::vector<const Capture *>;
  return captures;
}

Scheduler &getScheduler() { return Machine::get().scheduler; }

} // namespace

Stream::Stream(std::shared_ptr<Context> context, bool blocking)
    : context(std::move(context)), blocking(blocking),
      queues{getScheduler().openQueue()} {
  this->context->streams.push_back(this);
}

Stream::~Stream() {
  std::erase(context->streams, this);
  context->destroyedStreams.join(clock);
  for (size_t queue : queues)
    getScheduler().closeQueue(queue);
}

void Stream::followLegacyRules() {
  if (!isLegacy()) {
    if (blocking)
      clock.join(context->legacyStream->clock);
    return;
  }
  for (const Stream *other : context->streams) {
    if (!other->blocking)
      continue;
    if (other->isCapturing())
      fail(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
           "the legacy stream is illegal during capture on a blocking stream");
    clock.join(other->clock);
  }
}

void Stream::refuseIfSpoilt() const {
  if (isCapturing() && captured.capture->isSpoilt)
    throw Refusal{CUDA_ERROR_STREAM_CAPTURE_INVALIDATED};
}

void Stream::enqueue(std::string name, std::function<void(Operation &)> run) {
  refuseIfSpoilt();
  auto work = std::make_shared<Work>(
      Work{std::move(name), context->device, std::move(run)});
  if (isCapturing()) {
    captured.capture->graph.nodes.push_back({work, lane, captured.clock});
    captured.clock.raise(lane, captured.clock[lane] + 1);
    captured.capture->isSpoilt = Machine::get().isPlannedToFail("capture");
    return;
  }
  followLegacyRules();
  getScheduler().push(queues.front(), clock, work);
}

Marker Stream::mark() {
  refuseIfSpoilt();
  if (isCapturing())
    return captured;
  followLegacyRules();
  return {clock};
}

void Stream::waitFor(const Marker &marker) {
  refuseIfSpoilt();
  if (!marker.capture) {
    if (isCapturing())
      fail(CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
           "an event recorded outside the capture is illegal during capture");
    clock.join(marker.clock);
    return;
  }
  if (marker.capture->streams.empty())
    fail(CUDA_ERROR_CAPTURED_EVENT,
         "the event was last recorded in a capture that has ended");
  if (!isCapturing())
    joinCapture(marker.capture);
  if (captured.capture != marker.capture)
    fail(CUDA_ERROR_STREAM_CAPTURE_MERGE,
         "an event of another capture is illegal during capture");
  captured.clock.join(marker.clock);
}

void Stream::joinCapture(const std::shared_ptr<Capture> &capture) {
  if (isLegacy())
    fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
         "the legacy stream cannot be captured");
  captured = {{}, capture};
  lane = capture->graph.laneCount++;
  capture->streams.push_back(this);
}

void Stream::beginCapture(CUstreamCaptureMode mode) {
  if (isCapturing())
    fail(CUDA_ERROR_ILLEGAL_STATE, "the stream is already capturing");
  joinCapture(
      std::make_shared<Capture>(Capture{mode, std::this_thread::get_id()}));
  getOngoingCaptures().push_back(captured.capture.get());
}

Graph Stream::endCapture() {
  if (!isCapturing() || lane != 0)
    fail(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
         "no capture was begun on this stream");
  std::shared_ptr<Capture> capture = captured.capture;
  if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
      capture->thread != std::this_thread::get_id())
    fail(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
         "the capture was begun by another thread");
  for (const Graph::Node &node : capture->graph.nodes)
    if (!capture->isSpoilt &&
        captured.clock[node.lane] <= node.after[node.lane])
      fail(CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
           "{} is on a forked stream that was not joined", node.work->name);
  for (Stream *stream : std::exchange(capture->streams, {}))
    stream->captured = {};
  std::erase(getOngoingCaptures(), capture.get());
  if (capture->isSpoilt)
    throw Refusal{CUDA_ERROR_STREAM_CAPTURE_INVALIDATED};
  return std::move(capture->graph);
}

void Stream::launch(const Graph &graph) {
  followLegacyRules();
  while (queues.size() < graph.laneCount)
    queues.push_back(getScheduler().openQueue());

  // For each lane, the clock after each number of its nodes.
  std::vector<std::vector<Clock>> progress(graph.laneCount, {clock});
  for (const Graph::Node &node : graph.nodes) {
    Clock after;
    for (size_t other = 0; other < graph.laneCount; ++other)
      after.join(progress[other][node.after[other]]);
    getScheduler().push(queues[node.lane], after, node.work);
    clock.join(after);
    progress[node.lane].push_back(std::move(after));
  }
}

Handles<CUstream, Stream> &getStreamHandles() {
  static Handles<CUstream, Stream> handles("stream");
  return handles;
}

std::shared_ptr<Stream> getStream(CUstream handle) {
  constexpr uintptr_t legacy = 1, perThread = 2;
  auto value = reinterpret_cast<uintptr_t>(handle);
  require(value != perThread, "the stand-in has no per-thread default stream");
  if (!handle || value == legacy)
    return getCurrentContext()->legacyStream;
  return getStreamHandles().get(handle);
}

std::shared_ptr<Stream> getCurrentContextStream(CUstream handle) {
  std::shared_ptr<Stream> stream = getStream(handle);
  requireCurrent(stream->getContext(), "stream");
  return stream;
}

Clock getEndOfWork(const Context &context) {
  Clock end = context.destroyedStreams;
  for (const Stream *stream : context.streams)
    end.join(stream->getClock());
  return end;
}

void drain(const Context &context) {
  Machine::get().waitFor(getEndOfWork(context));
}

void requireNoCaptureForbidsCall() {
  for (const Capture *capture : getOngoingCaptures()) {
    bool isOwn = capture->thread == std::this_thread::get_id();
    if (isOwn ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
              : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL)
      fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "illegal during capture {}",
           isOwn ? "by this thread" : "by another thread in global mode");
  }
}

} // namespace suffuse::standin
