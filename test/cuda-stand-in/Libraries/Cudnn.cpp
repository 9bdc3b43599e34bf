//===- Cudnn.cpp - The functions of cuDNN's descriptor API ----------------===//

#include "test/cuda-stand-in/Core/Machine.h"
#include "test/cuda-stand-in/Core/Stream.h"
#include "test/cuda-stand-in/Libraries/Convolution.h"

#include <cudnn.h>
#include <fmt/ranges.h>

using namespace suffuse::standin;

namespace {

constexpr uint64_t precomputedWorkspaceBytes = 4096;
constexpr uint64_t workspaceAlignment = 16;
/// cuDNN chooses an algorithm without seeing addresses, so it may count on
/// this.
constexpr uint64_t operandAlignment = 16;

struct Session {
  std::shared_ptr<Context> context;
  cudaStream_t stream = nullptr;
};

struct Filter {
  Tensor tensor;
  bool isChannelsLast = false;
};

struct ConvolutionDescriptor {
  Convolution convolution;
  cudnnMathType_t mathType = CUDNN_DEFAULT_MATH;
};

Handles<cudnnHandle_t, Session> sessions("cuDNN handle");
Handles<cudnnTensorDescriptor_t, Tensor> tensors("tensor descriptor");
Handles<cudnnFilterDescriptor_t, Filter> filters("filter descriptor");
Handles<cudnnConvolutionDescriptor_t, ConvolutionDescriptor>
    convolutions("convolution descriptor");

template <typename Body>
cudnnStatus_t enterCudnn(std::string_view function, Body body) {
  return enterLibrary<cudnnStatus_t>(
      function, {CUDNN_STATUS_EXECUTION_FAILED, CUDNN_STATUS_INTERNAL_ERROR},
      body);
}

Session &getSession(cudnnHandle_t handle) {
  Session &session = *sessions.get(handle);
  requireCurrent(*session.context, "handle");
  return session;
}

Tensor makeTensor(cudnnDataType_t type, int rank, const int *sizes) {
  require(type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_HALF ||
              type == CUDNN_DATA_BFLOAT16,
          "the stand-in lacks type {}", fmt::underlying(type));
  require(rank == 4 || rank == 5, "a tensor has 4 or 5 dimensions, not {}",
          rank);
  Tensor tensor{type == CUDNN_DATA_FLOAT  ? ElementType::F32
                : type == CUDNN_DATA_HALF ? ElementType::F16
                                          : ElementType::Bf16,
                {&deref(sizes), sizes + rank}};
  require(std::ranges::min(tensor.sizes) > 0 &&
              tensor.getElementCount() <= INT32_MAX,
          "a tensor of {} is empty or too large", fmt::join(tensor.sizes, "x"));
  return tensor;
}

std::vector<int64_t> getPackedStrides(const std::vector<int64_t> &sizes,
                                      bool isChannelsLast) {
  std::vector<int64_t> strides(sizes.size());
  int64_t stride = isChannelsLast ? sizes[1] : 1;
  for (size_t dim = sizes.size(); dim-- > 0;) {
    bool isInnermost = isChannelsLast && dim == 1;
    strides[dim] = isInnermost ? 1 : stride;
    stride *= isInnermost ? 1 : sizes[dim];
  }
  return strides;
}

bool isPackedChannelsLast(const Tensor &tensor) {
  std::vector<int64_t> packed = getPackedStrides(tensor.sizes, true);
  for (size_t dim = 0; dim < packed.size(); ++dim)
    if (tensor.sizes[dim] > 1 && tensor.strides[dim] != packed[dim])
      return false;
  return true;
}

struct ConvProblem {
  Tensor input, output;
  Filter filter;
  ConvolutionDescriptor descriptor;

  ConvProblem(cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
              cudnnConvolutionDescriptor_t convolution,
              cudnnTensorDescriptor_t y)
      : input(*tensors.get(x)), output(*tensors.get(y)),
        filter(*filters.get(w)), descriptor(*convolutions.get(convolution)) {
    std::vector<int64_t> sizes =
        descriptor.convolution.getOutputSizes(input, filter.tensor);
    require(sizes == output.sizes, "the output is described as {}, but is {}",
            fmt::join(output.sizes, "x"), fmt::join(sizes, "x"));
    require(input.type == filter.tensor.type && input.type == output.type,
            "the input, the filter and the output differ in type");
    require(!output.overlapsItself(), "elements of the output overlap");
  }

  /// A cautious subset of what cuDNN supports, for the two algorithms that need
  /// no transform.
  bool supports(cudnnConvolutionFwdAlgo_t algorithm) const {
    bool isPrecomputed =
        algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
    if (!isPrecomputed && algorithm != CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM)
      return false;
    bool is3d = input.sizes.size() == 5;
    if (filter.isChannelsLast)
      return isPackedChannelsLast(input) && isPackedChannelsLast(output) &&
             (isPrecomputed || !is3d);
    return !isPrecomputed || is3d ||
           (input.type != ElementType::Bf16 &&
            std::ranges::max(descriptor.convolution.dilations) == 1);
  }
};

uint64_t getWorkspaceBytes(cudnnConvolutionFwdAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM
             ? 0
             : precomputedWorkspaceBytes;
}

void enqueue(const Session &session, const char *name,
             std::function<void(Operation &)> run) {
  getCurrentContextStream(session.stream)
      ->enqueue(name, [name, run = std::move(run)](Operation &operation) {
        ++Machine::get().counters.libraryCalls[name];
        run(operation);
      });
}

} // namespace

size_t cudnnGetVersion() { return CUDNN_VERSION; }

const char *cudnnGetErrorString(cudnnStatus_t status) {
  switch (status) {
  case CUDNN_STATUS_SUCCESS:
    return "CUDNN_STATUS_SUCCESS";
  case CUDNN_STATUS_NOT_SUPPORTED:
    return "CUDNN_STATUS_NOT_SUPPORTED";
  case CUDNN_STATUS_EXECUTION_FAILED:
    return "CUDNN_STATUS_EXECUTION_FAILED";
  case CUDNN_STATUS_INTERNAL_ERROR:
    return "CUDNN_STATUS_INTERNAL_ERROR";
  default:
    return "CUDNN_UNKNOWN_STATUS";
  }
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
  return enterCudnn(__func__, [&] {
    requireNoCaptureForbidsCall();
    deref(handle) =
        sessions.add(std::make_shared<Session>(Session{getCurrentContext()}));
  });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return enterCudnn(__func__, [&] {
    requireNoCaptureForbidsCall();
    drain(*getSession(handle).context);
    sessions.remove(handle);
  });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return enterCudnn(__func__, [&] {
    getCurrentContextStream(stream);
    getSession(handle).stream = stream;
  });
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t *handle) {
  return enterCudnn(__func__, [&] { deref(handle) = tensors.add(); });
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t handle,
                                         cudnnDataType_t type, int rank,
                                         const int sizes[],
                                         const int strides[]) {
  return enterCudnn(__func__, [&] {
    Tensor tensor = makeTensor(type, rank, sizes);
    tensor.strides.assign(&deref(strides), strides + rank);
    require(std::ranges::min(tensor.strides) > 0, "strides must be positive");
    *tensors.get(handle) = tensor;
  });
}

cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t handle) {
  return enterCudnn(__func__, [&] { tensors.remove(handle); });
}

cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t *handle) {
  return enterCudnn(__func__, [&] { deref(handle) = filters.add(); });
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t handle,
                                         cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int rank,
                                         const int sizes[]) {
  return enterCudnn(__func__, [&] {
    require(format == CUDNN_TENSOR_NCHW || format == CUDNN_TENSOR_NHWC,
            "the stand-in lacks format {}", fmt::underlying(format));
    Filter filter{makeTensor(type, rank, sizes), format == CUDNN_TENSOR_NHWC};
    filter.tensor.strides =
        getPackedStrides(filter.tensor.sizes, filter.isChannelsLast);
    *filters.get(handle) = filter;
  });
}

cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t handle) {
  return enterCudnn(__func__, [&] { filters.remove(handle); });
}

cudnnStatus_t
cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t *handle) {
  return enterCudnn(__func__, [&] { deref(handle) = convolutions.add(); });
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(
    cudnnConvolutionDescriptor_t handle, int rank, const int padding[],
    const int strides[], const int dilations[], cudnnConvolutionMode_t mode,
    cudnnDataType_t computeType) {
  return enterCudnn(__func__, [&] {
    require(rank == 2 || rank == 3,
            "a convolution has 2 or 3 dimensions, not {}", rank);
    require(computeType == CUDNN_DATA_FLOAT,
            "the compute type must be CUDNN_DATA_FLOAT");
    Convolution &convolution = convolutions.get(handle)->convolution;
    convolution.padding.assign(&deref(padding), padding + rank);
    convolution.strides.assign(&deref(strides), strides + rank);
    convolution.dilations.assign(&deref(dilations), dilations + rank);
    convolution.flipsFilter = mode == CUDNN_CONVOLUTION;
    require(std::ranges::min(convolution.padding) >= 0 &&
                std::ranges::min(convolution.strides) > 0 &&
                std::ranges::min(convolution.dilations) > 0,
            "padding must not be negative, and strides and dilations must be "
            "positive");
  });
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t handle,
                                            int count) {
  return enterCudnn(__func__, [&] {
    require(count > 0, "there must be a group");
    convolutions.get(handle)->convolution.groupCount = count;
  });
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t handle,
                                          cudnnMathType_t type) {
  return enterCudnn(__func__, [&] {
    ConvolutionDescriptor &descriptor = *convolutions.get(handle);
    descriptor.mathType = type;
    descriptor.convolution.roundsToTf32 = type != CUDNN_FMA_MATH;
  });
}

cudnnStatus_t
cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t handle) {
  return enterCudnn(__func__, [&] { convolutions.remove(handle); });
}

cudnnStatus_t cudnnGetConvolutionNdForwardOutputDim(
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t x,
    cudnnFilterDescriptor_t w, int rank, int sizes[]) {
  return enterCudnn(__func__, [&] {
    std::vector<int64_t> found =
        convolutions.get(convolution)
            ->convolution.getOutputSizes(*tensors.get(x),
                                         filters.get(w)->tensor);
    require(rank == found.size(), "the output has {} dimensions, not {}",
            found.size(), rank);
    std::ranges::copy(found, &deref(sizes));
  });
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t y,
    int requestedCount, int *returnedCount,
    cudnnConvolutionFwdAlgoPerf_t *results) {
  return enterCudnn(__func__, [&] {
    getSession(handle);
    require(requestedCount > 0, "no algorithm is requested");
    ConvProblem problem(x, w, convolution, y);
    // Real cuDNN also lists those that cannot run, last and with their status.
    std::vector<cudnnConvolutionFwdAlgoPerf_t> ranking;
    for (int index = 0; index < CUDNN_CONVOLUTION_FWD_ALGO_COUNT; ++index) {
      auto algorithm = static_cast<cudnnConvolutionFwdAlgo_t>(index);
      ranking.push_back({algorithm,
                         problem.supports(algorithm)
                             ? CUDNN_STATUS_SUCCESS
                             : CUDNN_STATUS_NOT_SUPPORTED,
                         -1, getWorkspaceBytes(algorithm), CUDNN_DETERMINISTIC,
                         problem.descriptor.mathType});
    }
    std::ranges::sort(ranking, {}, [](const auto &entry) {
      return std::pair(entry.status, -static_cast<int>(entry.algo));
    });
    deref(returnedCount) = std::min<int>(requestedCount, ranking.size());
    std::copy_n(ranking.begin(), *returnedCount, &deref(results));
  });
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t y,
    cudnnConvolutionFwdAlgo_t algorithm, size_t *bytes) {
  return enterCudnn(__func__, [&] {
    getSession(handle);
    if (!ConvProblem(x, w, convolution, y).supports(algorithm))
      return CUDNN_STATUS_NOT_SUPPORTED;
    deref(bytes) = getWorkspaceBytes(algorithm);
    return CUDNN_STATUS_SUCCESS;
  });
}

cudnnStatus_t
cudnnConvolutionForward(cudnnHandle_t handle, const void *alphaPointer,
                        cudnnTensorDescriptor_t xDescriptor, const void *x,
                        cudnnFilterDescriptor_t wDescriptor, const void *w,
                        cudnnConvolutionDescriptor_t convolution,
                        cudnnConvolutionFwdAlgo_t algorithm,
                        void *workspacePointer, size_t workspaceBytes,
                        const void *betaPointer,
                        cudnnTensorDescriptor_t yDescriptor, void *y) {
  return enterCudnn(__func__, [&] {
    const Session &session = getSession(handle);
    ConvProblem problem(xDescriptor, wDescriptor, convolution, yDescriptor);
    require(problem.supports(algorithm),
            "algorithm {} does not support these layouts, types and dilations",
            fmt::underlying(algorithm));
    Tensor input = problem.input.at(x), filter = problem.filter.tensor.at(w),
           output = problem.output.at(y);
    int device = session.context->device;
    checkPointer(input, "the input", device, operandAlignment);
    checkPointer(filter, "the filter", device, operandAlignment);
    checkPointer(output, "the output", device, operandAlignment);
    requireDisjoint(output, "the output", input, "the input");
    requireDisjoint(output, "the output", filter, "the filter");
    Workspace workspace{reinterpret_cast<uint64_t>(workspacePointer),
                        workspaceBytes};
    workspace.check(getWorkspaceBytes(algorithm), device, workspaceAlignment,
                    {&input, &filter, &output});

    float alpha = readScale(alphaPointer), beta = readScale(betaPointer);
    enqueue(session, "cudnnConvolutionForward",
            [=, convolution =
                    problem.descriptor.convolution](Operation &operation) {
              workspace.clobber(operation);
              convolution.run(operation, input, filter, output, alpha, beta);
            });
  });
}

cudnnStatus_t cudnnAddTensor(cudnnHandle_t handle, const void *alphaPointer,
                             cudnnTensorDescriptor_t aDescriptor, const void *a,
                             const void *betaPointer,
                             cudnnTensorDescriptor_t cDescriptor, void *c) {
  return enterCudnn(__func__, [&] {
    const Session &session = getSession(handle);
    Tensor addend = tensors.get(aDescriptor)->at(a),
           sum = tensors.get(cDescriptor)->at(c);
    require(addend.type == sum.type &&
                addend.sizes.size() == sum.sizes.size() && !sum.sizes.empty(),
            "A and C differ in type or rank");
    for (size_t dim = 0; dim < sum.sizes.size(); ++dim) {
      require(addend.sizes[dim] == sum.sizes[dim] || addend.sizes[dim] == 1,
              "dimension {} of A is neither 1 nor that of C", dim);
      if (addend.sizes[dim] == 1)
        addend.strides[dim] = 0;
    }
    addend.sizes = sum.sizes;
    checkPointer(addend, "A", session.context->device, 1);
    checkPointer(sum, "C", session.context->device, 1);
    requireDisjoint(sum, "C", addend, "A");
    require(!sum.overlapsItself(), "elements of C overlap");

    float alpha = readScale(alphaPointer), beta = readScale(betaPointer);
    enqueue(session, "cudnnAddTensor", [=](Operation &operation) {
      std::vector<float> values = loadTensor(operation, addend);
      blend(operation, values, alpha, sum, beta);
      storeTensor(operation, sum, values);
    });
  });
}
