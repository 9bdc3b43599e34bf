//===- CudaExecutable.h - One program's kernels and graphs on a GPU -------===//

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_CUDAEXECUTABLE_H
#define SUFFUSE_LIB_RUNTIME_CUDA_CUDAEXECUTABLE_H

#include "lib/Runtime/Cuda/Graphs.h"
#include "lib/Runtime/Cuda/LibraryCalls.h"

namespace suffuse::runtime {

class CudaExecutable final : public Executable {
public:
  CudaExecutable(const fb::BundleT &bundle, CudaDevice &device);

  void launch(int64_t kernel, std::span<void *> buffers) override;
  std::unique_ptr<LibraryCall> makeCall(const fb::LibraryCallT &call) override {
    return libraryCalls.make(call);
  }
  void acquire() override { libraryCalls.allocateWorkspace(); }
  void release(Release) override {
    graphs.clear();
    libraryCalls.releaseWorkspace();
  }
  std::vector<Choice> getChoices() const override;

  bool replays() const override { return usesGraphs; }
  void runSegment(const SegmentKey &key,
                  const std::function<void()> &body) override {
    graphs.run(key, body);
  }

  Graphs &getGraphs() { return graphs; }

private:
  struct Kernel {
    CUfunction function = nullptr;
    int64_t blocks = 0, threads = 0, sharedBytes = 0;
    std::string subject;
  };

  void loadModule(const fb::BundleT &bundle);

  Gpu &gpu;
  /// Null if the bundle has no kernels.
  Owned<CUmodule> module;
  Choice code{.subject = "kernels"};
  std::vector<Kernel> kernels;
  /// The addresses of a launch's arguments.
  std::vector<void *> arguments;
  LibraryCalls libraryCalls;
  bool usesGraphs;
  Graphs graphs;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CUDA_CUDAEXECUTABLE_H
