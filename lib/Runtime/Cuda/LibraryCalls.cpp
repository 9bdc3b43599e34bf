//===- LibraryCalls.cpp - One program's library calls on a GPU ------------===//

#include "lib/Runtime/Cuda/LibraryCalls.h"

#include <fmt/ranges.h>

#include <cmath>

namespace suffuse::runtime {

/// How many algorithms are timed for a call, and how often each.
constexpr size_t timedAlgorithms = 6;
constexpr int timedRuns = 5;

namespace {
class GpuCall final : public LibraryCall {
public:
  GpuCall(CudaDevice &device, const Algorithm &algorithm,
          const Scratch &workspace)
      : device(device), algorithm(algorithm), workspace(workspace) {
    if (algorithm.tableSize > 0)
      table = device.allocate(algorithm.tableSize * sizeof(void *));
  }

  void run(Addresses inputs, Addresses outputs) override {
    Algorithm::Operands at{inputs, outputs, workspace.get(),
                           reinterpret_cast<void *const *>(table.get())};
    // A segment runs directly after anything has moved, so this is not
    // captured.
    if (table)
      if (std::vector<void *> now = algorithm.listAddresses(at);
          now != listed) {
        std::span<const std::byte> bytes = std::as_bytes(std::span(now));
        device.copy(table.get(), bytes.data(), StridedCopy(std::ssize(bytes)));
        listed = std::move(now);
      }
    algorithm.run(at);
  }

private:
  CudaDevice &device;
  const Algorithm &algorithm;
  const Scratch &workspace;
  Allocation table;
  std::vector<void *> listed;
};
} // namespace

static std::string describe(const fb::BufferT &buffer) {
  return fmt::format("[{}]", fmt::join(buffer.shape, ", "));
}

static std::string describeShapes(const Matmul &matmul) {
  size_t count = matmul.rhs.size();
  return fmt::format("{} x {}{}", describe(*matmul.lhs),
                     count > 1 ? fmt::format("{} of ", count) : "",
                     describe(*matmul.rhs.front()));
}

static std::string describeShapes(const Conv &conv) {
  return fmt::format("{} with a filter of {}", describe(*conv.input),
                     describe(*conv.filter));
}

static std::string describeShapes(const Attention &attention) {
  return fmt::format("{} with keys of {}", describe(*attention.query),
                     describe(*attention.key));
}

static std::string getSignature(const fb::LibraryCallT &call) {
  std::string text =
      fmt::format("{} {} {}", getName(call.kind), call.inputs.size(),
                  call.fallback.value_or(-1));
  for (const auto *buffers : {&call.inputs, &call.outputs})
    for (const auto &buffer : *buffers)
      text += fmt::format(" {} {} {} {}", getName(buffer->dtype), buffer->shape,
                          buffer->strides, getAlignment(*buffer));
  for (const auto &parameter : call.parameters)
    text += fmt::format(" {} {}", parameter->name, parameter->values);
  return text;
}

std::vector<Algorithm> LibraryCalls::ask(const Matmul &matmul,
                                         const Request &request) {
  if (!cublasLt)
    cublasLt.emplace(gpu);
  return cublasLt->listAlgorithms(matmul, request);
}

std::vector<Algorithm> LibraryCalls::ask(const auto &view,
                                         const Request &request) {
  if (!cudnn)
    cudnn.emplace(gpu);
  return cudnn->listAlgorithms(view, request);
}

Algorithm LibraryCalls::getFallback(int64_t kernel) const {
  return {"Suffuse's own kernel", 0,
          [this, kernel](const Algorithm::Operands &at) {
            std::vector<void *> buffers(at.inputs.begin(), at.inputs.end());
            buffers.insert(buffers.end(), at.outputs.begin(), at.outputs.end());
            executable.launch(kernel, buffers);
          }};
}

size_t LibraryCalls::findFastest(const fb::LibraryCallT &call,
                                 std::span<const Algorithm> algorithms) const {
  std::vector<Allocation> memory;
  auto allocate = [&](const auto &buffers) {
    std::vector<void *> addresses;
    for (const auto &buffer : buffers) {
      int64_t bytes = padToAlignment(getSpanBytes(*buffer));
      addresses.push_back(memory.emplace_back(gpu.allocate(bytes)).get());
      gpu.callFor(bytes, gpu.driver.cuMemsetD8Async,
                  toDevicePointer(addresses.back()), 0, bytes, gpu.getStream());
    }
    return addresses;
  };
  std::vector<void *> inputs = allocate(call.inputs),
                      outputs = allocate(call.outputs);
  size_t fastest = 0;
  double leastSeconds = INFINITY;
  for (size_t i = 0; i < algorithms.size(); ++i) {
    Scratch scratch;
    scratch.reserve(algorithms[i].workspaceBytes);
    scratch.allocate(gpu);
    GpuCall trial(device, algorithms[i], scratch);
    // The first run loads its kernels.
    trial.run(inputs, outputs);
    double seconds = gpu.time([&] {
      for (int run = 0; run < timedRuns; ++run)
        trial.run(inputs, outputs);
    });
    if (seconds < leastSeconds) {
      leastSeconds = seconds;
      fastest = i;
    }
  }
  return fastest;
}

Algorithm LibraryCalls::choose(const fb::LibraryCallT &call) {
  Request request{
      visitCall(call,
                [&](const auto &view) {
                  return fmt::format("{} of {} {}", view.noun,
                                     getName(call.inputs.front()->dtype),
                                     describeShapes(view));
                }),
      getWorkspaceLimit(call), device.getSession().tunes ? timedAlgorithms : 1};
  std::vector<Algorithm> algorithms;
  std::string problem;
  try {
    algorithms =
        visitCall(call, [&](const auto &view) { return ask(view, request); });
  } catch (const Error &error) {
    if (!call.fallback)
      throw;
    problem = error.what();
  }
  if (call.fallback && (algorithms.empty() || device.getSession().tunes))
    algorithms.push_back(getFallback(*call.fallback));
  Algorithm &best =
      algorithms[algorithms.size() > 1 ? findFastest(call, algorithms) : 0];
  choices.push_back({request.subject, best.name, problem});
  return std::move(best);
}

std::unique_ptr<LibraryCall> LibraryCalls::make(const fb::LibraryCallT &call) {
  std::string signature = getSignature(call);
  auto known = chosen.find(signature);
  if (known == chosen.end())
    known = chosen.emplace(signature, choose(call)).first;
  workspace.reserve(known->second.workspaceBytes);
  return std::make_unique<GpuCall>(device, known->second, workspace);
}

} // namespace suffuse::runtime
