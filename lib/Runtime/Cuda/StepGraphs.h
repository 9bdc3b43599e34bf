//===- StepGraphs.h - Replays the loop's step as a CUDA graph -------------===//
//
// A step runs directly the first time that its key appears, because cuDNN and
// cuBLASLt load kernels and allocate on first use, which a capture forbids. The
// second time it is captured, and from then on it is one launch.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_STEPGRAPHS_H
#define SUFFUSE_LIB_RUNTIME_CUDA_STEPGRAPHS_H

#include "lib/Runtime/Cuda/Gpu.h"

#include <set>

namespace suffuse::runtime {

class StepGraphs {
public:
  /// What the host must do each time that some work is handed to the GPU.
  struct LaunchHooks {
    std::function<void()> before, after;
  };

  explicit StepGraphs(const Gpu &gpu) : gpu(gpu) {}

  void runStep(const StepKey &key, const std::function<void()> &body);
  /// Calls `enqueue` between the two `hooks`. In a capture, they
  /// surround every launch of the graph instead.
  void submit(const std::function<void()> &enqueue, const LaunchHooks &hooks);
  /// Forgets every step. A launch that is under way goes on.
  void clear();

private:
  struct Graph {
    Owned<CUgraphExec> executable;
    std::vector<LaunchHooks> hooks;
  };

  Graph capture(const std::function<void()> &body);
  void discardCapture() const;
  void launch(const Graph &graph) const;

  const Gpu &gpu;
  int64_t addressVersion = 0;
  std::set<StepKey> warmSteps;
  std::map<StepKey, Graph> graphs;
  /// Engaged during a capture.
  std::optional<std::vector<LaunchHooks>> capturedHooks;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CUDA_STEPGRAPHS_H
