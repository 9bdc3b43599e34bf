//===- CudnnGraph.h - Descriptors of cuDNN's graph API --------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_CUDA_CUDNNGRAPH_H
#define SUFFUSE_LIB_RUNTIME_CUDA_CUDNNGRAPH_H

#include "lib/Runtime/Cuda/Algorithm.h"

namespace suffuse::runtime {

/// Operations on tensors, for which cuDNN then offers engines.
class CudnnGraph {
public:
  /// It keeps alive the descriptors that it refers to.
  using Descriptor = std::shared_ptr<void>;
  using Integers = std::vector<int64_t>;

  struct Attribute {
    Attribute(cudnnBackendAttributeName_t name, const Descriptor &value);
    Attribute(cudnnBackendAttributeName_t name, const Integers &values)
        : Attribute(name, CUDNN_TYPE_INT64, values) {}
    template <typename T>
    Attribute(cudnnBackendAttributeName_t name,
              cudnnBackendAttributeType_t type, const std::vector<T> &values)
        : name(name), type(type), count(std::ssize(values)) {
      std::span<const std::byte> given = std::as_bytes(std::span(values));
      bytes.assign(given.begin(), given.end());
    }
    template <typename T>
      requires std::is_scalar_v<T>
    Attribute(cudnnBackendAttributeName_t name,
              cudnnBackendAttributeType_t type, T value)
        : Attribute(name, type, std::vector{value}) {}

    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count;
    std::vector<std::byte> bytes;
    std::vector<Descriptor> references;
  };

  CudnnGraph(const Gpu &gpu, cudnnHandle_t handle, Request request)
      : gpu(gpu), handle(handle), request(std::move(request)) {}

  /// Gives a finalised descriptor.
  Descriptor make(cudnnBackendDescriptorType_t type,
                  const std::vector<Attribute> &attributes) const;

  /// The operand with this number among the call's inputs and then its outputs.
  Descriptor addOperand(size_t number, const fb::BufferT &buffer,
                        const Integers &shape, const Integers &strides);
  /// A tensor that is never in memory.
  Descriptor addVirtual(cudnnDataType_t type, const Integers &shape,
                        const Integers &strides);
  /// A row-major f32 tensor in the workspace.
  Descriptor addScratch(const Integers &shape);
  /// An f32 with four dimensions of extent 1.
  Descriptor addNumber(float value);

  void addOperation(cudnnBackendDescriptorType_t type,
                    const std::vector<Attribute> &attributes);
  /// `settings` are further attributes of the pointwise descriptor.
  void addPointwise(cudnnPointwiseMode_t mode,
                    const std::vector<Descriptor> &operands,
                    const Descriptor &result,
                    std::vector<Attribute> settings = {});

  /// By cuDNN's ranking, those that sum the products as they are, in f32.
  /// They repeat their results, unless those `mayVary`.
  std::vector<Algorithm> listAlgorithms(bool mayUseTensorCores,
                                        bool mayVary = false) const;

private:
  Descriptor create(cudnnBackendDescriptorType_t type) const;
  Descriptor addTensor(cudnnDataType_t type, const Integers &shape,
                       const Integers &strides, int64_t alignment,
                       std::vector<Attribute> attributes = {});
  /// Returns how many values there are.
  int64_t read(const Descriptor &descriptor, cudnnBackendAttributeName_t name,
               cudnnBackendAttributeType_t type, int64_t room,
               void *values) const;
  std::vector<Descriptor> rankEngines(const Descriptor &graph,
                                      cudnnBackendHeurMode_t mode) const;
  /// Nothing if the engine's numerics do not suit. Throws if it has no plan.
  std::optional<Algorithm> build(const Descriptor &configuration,
                                 bool mayUseTensorCores, bool mayVary) const;
  void execute(const Descriptor &plan, const Algorithm::Operands &at) const;

  const CudnnApi &api = CudnnApi::get();
  const Gpu &gpu;
  cudnnHandle_t handle;
  Request request;
  std::vector<Descriptor> operations;
  int64_t tensorCount = 0;
  /// By the tensor's id.
  std::map<int64_t, size_t> operandNumbers;
  std::map<int64_t, float> numbers;
  std::map<int64_t, int64_t> scratchOffsets;
  /// cuDNN's own part of the workspace follows.
  int64_t scratchBytes = 0;
};

cudnnDataType_t getCudnnType(fb::DType dtype);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CUDA_CUDNNGRAPH_H
