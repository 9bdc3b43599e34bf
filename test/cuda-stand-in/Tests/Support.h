//===- Support.h - What the stand-in's tests share ------------------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_TESTS_SUPPORT_H
#define SUFFUSE_TEST_CUDA_STAND_IN_TESTS_SUPPORT_H

#include <cuda.h>
#include <gmock/gmock.h>
#include <nlohmann/json_fwd.hpp>

#include <bit>
#include <functional>
#include <map>
#include <string>
#include <vector>

/// Success is zero in all four libraries.
#define EXPECT_OK(call) EXPECT_EQ(static_cast<int>(call), 0)

namespace suffuse::standin {

using Floats = std::vector<float>;

/// first, first + 1, ...
Floats countFrom(float first, size_t count);

inline void *asPointer(CUdeviceptr address) {
  return std::bit_cast<void *>(address);
}

struct LaunchShape {
  unsigned blocks = 1;
  unsigned threads = 1;
  unsigned sharedBytes = 0;
};

/// A device with a non-blocking stream. Its context is made current.
class Gpu {
public:
  explicit Gpu(int device = 0);
  Gpu(const Gpu &) = delete;
  ~Gpu();

  CUstream createStream();
  CUevent record(CUstream on);
  CUdeviceptr allocate(size_t bytes);
  CUdeviceptr upload(const Floats &values);

  template <typename T = float>
  std::vector<T> download(CUdeviceptr from, size_t count) {
    std::vector<T> values(count);
    EXPECT_OK(
        cuMemcpyDtoHAsync(values.data(), from, count * sizeof(T), stream));
    return values;
  }

  CUfunction compile(const std::string &ptx, const char *name);
  /// A kernel of Kernels.cu.
  CUfunction getKernel(const char *name);

  template <typename... Args>
  CUresult launch(CUfunction function, LaunchShape shape, Args... args) {
    std::vector<void *> pointers = {&args...};
    return cuLaunchKernel(function, shape.blocks, 1, 1, shape.threads, 1, 1,
                          shape.sharedBytes, stream, pointers.data(), nullptr);
  }

  template <typename... Args>
  void run(const char *name, LaunchShape shape, Args... args) {
    EXPECT_OK(launch(getKernel(name), shape, args...));
    EXPECT_OK(cuStreamSynchronize(stream));
  }

  /// Captures what `body` puts on the stream.
  CUgraphExec capture(const std::function<void()> &body);

  int device;
  CUcontext context = nullptr;
  CUstream stream = nullptr;
};

/// Settings, without the SUFFUSE_STAND_IN_ in front.
using Environment = std::map<std::string, std::string>;

/// The stand-in reads its settings once, and a fault is sticky, so these run
/// `body` in a new process. A test must not use the stand-in before them.
void runWith(const Environment &environment, const std::function<void()> &body);
void expectFault(const std::string &pattern,
                 const std::function<void(Gpu &)> &body,
                 const Environment &environment = {});
nlohmann::json count(const std::function<void(Gpu &)> &body);

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_TESTS_SUPPORT_H
