//===- Streams.cpp - The driver's streams, events and graphs --------------===//

#include "test/cuda-stand-in/Core/Stream.h"
#include "test/cuda-stand-in/Driver/Entry.h"

#include <cmath>

using namespace suffuse::standin;

namespace {

struct Event {
  std::shared_ptr<Context> context;
  /// Empty until the first record.
  std::optional<Marker> marker;
  bool isTimed = false;
};

struct ExecutableGraph {
  std::shared_ptr<Context> context;
  Graph graph;
  /// Launches of one executable graph never overlap.
  Marker lastLaunch;
};

Handles<CUevent, Event> events("event");
Handles<CUgraph, Graph> graphs("graph");
Handles<CUgraphExec, ExecutableGraph> executableGraphs("executable graph");

/// What the host waits for, or asks about, when it names this stream.
Clock getAwaitedClock(CUstream handle) {
  std::shared_ptr<Stream> stream = getCurrentContextStream(handle);
  if (stream->isCapturing())
    fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
         "illegal during capture on this stream");
  requireNoCaptureForbidsCall();
  return stream->mark().clock;
}

Clock getAwaitedClock(CUevent handle) {
  Marker marker = events.get(handle)->marker.value_or(Marker());
  if (marker.capture)
    fail(CUDA_ERROR_CAPTURED_EVENT, "the event was last recorded in a capture");
  requireNoCaptureForbidsCall();
  return marker.clock;
}

CUresult query(const Clock &clock) {
  return Machine::get().poll(clock) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

constexpr int greatestPriority = -5;

CUstream createStream(unsigned flags) {
  require(flags <= CU_STREAM_NON_BLOCKING, "unknown flags {}", flags);
  return getStreamHandles().add(std::make_shared<Stream>(
      getCurrentContext(), flags == CU_STREAM_DEFAULT));
}

} // namespace

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
  return enterDriver(__func__, [&] {
    getCurrentContext();
    if (least)
      *least = 0;
    if (greatest)
      *greatest = greatestPriority;
  });
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  return enterDriver(__func__, [&] { deref(stream) = createStream(flags); });
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags,
                                    int priority) {
  return enterDriver(__func__, [&] {
    require(priority >= greatestPriority && priority <= 0,
            "there is no priority {}", priority);
    deref(stream) = createStream(flags);
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return enterDriver(__func__, [&] {
    if (getCurrentContextStream(stream)->isCapturing())
      fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
           "illegal during capture on this stream");
    getStreamHandles().remove(stream);
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return enterDriver(
      __func__, [&] { Machine::get().synchronise(getAwaitedClock(stream)); });
}

CUresult cuStreamQuery(CUstream stream) {
  return enterDriver(__func__, [&] { return query(getAwaitedClock(stream)); });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned flags) {
  return enterDriver(__func__, [&] {
    require(flags == 0, "the stand-in lacks flags {}", flags);
    std::shared_ptr<Stream> stream = getCurrentContextStream(handle);
    if (std::optional<Marker> marker = events.get(event)->marker)
      stream->waitFor(*marker);
  });
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  return enterDriver(__func__, [&] {
    require(flags <= (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING),
            "the stand-in lacks flags {}", flags);
    deref(event) = events.add(std::make_shared<Event>(
        Event{.context = getCurrentContext(),
              .isTimed = !(flags & CU_EVENT_DISABLE_TIMING)}));
  });
}

CUresult cuEventDestroy(CUevent event) {
  return enterDriver(__func__, [&] {
    requireCurrent(*events.remove(event)->context, "event");
  });
}

CUresult cuEventRecord(CUevent handle, CUstream stream) {
  return enterDriver(__func__, [&] {
    std::shared_ptr<Event> event = events.get(handle);
    requireCurrent(*event->context, "event");
    event->marker = getCurrentContextStream(stream)->mark();
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return enterDriver(
      __func__, [&] { Machine::get().synchronise(getAwaitedClock(event)); });
}

CUresult cuEventQuery(CUevent event) {
  return enterDriver(__func__, [&] { return query(getAwaitedClock(event)); });
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  return enterDriver(__func__, [&] {
    for (CUevent handle : {start, end}) {
      std::shared_ptr<Event> event = events.get(handle);
      require(event->isTimed && event->marker,
              "the event has no timing, or was never recorded");
      if (!Machine::get().scheduler.hasFinished(getAwaitedClock(handle)))
        return CUDA_ERROR_NOT_READY;
    }
    // The stand-in is never the source of a timing.
    deref(milliseconds) = NAN;
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return enterDriver(
      __func__, [&] { getCurrentContextStream(stream)->beginCapture(mode); });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  return enterDriver(__func__, [&] {
    const Capture *capture = getCurrentContextStream(stream)->getCapture();
    deref(status) = !capture            ? CU_STREAM_CAPTURE_STATUS_NONE
                    : capture->isSpoilt ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                        : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  return enterDriver(__func__, [&] {
    deref(graph) = graphs.add(
        std::make_shared<Graph>(getCurrentContextStream(stream)->endCapture()));
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return enterDriver(__func__, [&] { graphs.remove(graph); });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags) {
  return enterDriver(__func__, [&] {
    require(flags == 0 ||
                flags == CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY,
            "the stand-in lacks flags {}", flags);
    deref(executable) = executableGraphs.add(std::make_shared<ExecutableGraph>(
        ExecutableGraph{getCurrentContext(), *graphs.get(graph)}));
  });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream streamHandle) {
  return enterDriver(__func__, [&] {
    std::shared_ptr<ExecutableGraph> executable = executableGraphs.get(handle);
    requireCurrent(*executable->context, "graph");
    std::shared_ptr<Stream> stream = getCurrentContextStream(streamHandle);
    if (stream->isCapturing())
      fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
           "illegal during capture on this stream");
    stream->waitFor(executable->lastLaunch);
    stream->launch(executable->graph);
    executable->lastLaunch = stream->mark();
    ++Machine::get().counters.graphLaunches;
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return enterDriver(__func__, [&] { executableGraphs.remove(executable); });
}
