//===- Cudnn.cpp - Convolution through cuDNN ------------------------------===//

#include "lib/Runtime/Cuda/Cudnn.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace suffuse::runtime {

/// cuDNN chooses its kernels without seeing addresses, and may count on this.
constexpr int64_t operandAlignment = 16;

/// These sum the products as they are, in a fixed order. The others transform
/// their operands, and lose digits by it, or unfold the whole input in memory.
constexpr std::array directAlgorithms = {
    CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
    CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM};

static cudnnDataType_t getCudnnType(fb::DType dtype) {
  return dtype == fb::DType::F32    ? CUDNN_DATA_FLOAT
         : dtype == fb::DType::BF16 ? CUDNN_DATA_BFLOAT16
                                    : CUDNN_DATA_HALF;
}

static std::vector<int> getChannelsLastStrides(const std::vector<int> &sizes) {
  std::vector<int> strides(sizes.size(), 1);
  int stride = sizes[1];
  for (size_t dim = sizes.size() - 1; dim > 1; --dim) {
    strides[dim] = stride;
    stride *= sizes[dim];
  }
  strides[0] = stride;
  return strides;
}

/// Fills `result` from a vector with an element for each channel.
static StridedCopy spreadAlongChannels(const fb::BufferT &result) {
  std::vector<int64_t> strides(result.shape.size());
  strides[1] = 1;
  return {result.shape, strides, result.strides, getElementSize(result.dtype)};
}

namespace {
/// Where a misaligned operand has its aligned copy, in the scratch memory.
struct Staging {
  int64_t offset;
  StridedCopy copy;
};
} // namespace

class Cudnn::ConvCall final : public LibraryCall {
public:
  ConvCall(const Cudnn &library, const Conv &conv)
      : library(library), api(library.api), gpu(library.gpu),
        subject(fmt::format("{} [{}] with a filter of [{}]",
                            getName(conv.input->dtype),
                            fmt::join(conv.input->shape, ", "),
                            fmt::join(conv.filter->shape, ", "))),
        isOneDimensional(conv.strides.size() == 1),
        input(describeTensor(*conv.input)),
        result(describeTensor(*conv.result)),
        filter(describeFilter(*conv.filter)), window(describeWindow(conv)) {
    chooseAlgorithm();
    int64_t scratchBytes = padToAlignment(workspaceBytes);
    auto stage = [&](const fb::BufferT &buffer) -> std::optional<Staging> {
      if (buffer.offset % operandAlignment == 0)
        return std::nullopt;
      Staging staging{scratchBytes, StridedCopy(getSpanBytes(buffer))};
      scratchBytes += padToAlignment(getSpanBytes(buffer));
      return staging;
    };
    inputStaging = stage(*conv.input);
    filterStaging = stage(*conv.filter);
    resultStaging = stage(*conv.result);
    library.scratch.reserve(scratchBytes);
    if (conv.bias)
      biasSpread = spreadAlongChannels(*conv.result);
  }

  void run(Addresses inputs, Addresses outputs) override {
    std::byte *scratch = library.scratch.get();
    auto fetch = [&](const void *operand,
                     const std::optional<Staging> &staging) -> const void * {
      if (!staging)
        return operand;
      copy(scratch + staging->offset, operand, staging->copy);
      return scratch + staging->offset;
    };
    const void *x = fetch(inputs[0], inputStaging);
    const void *w = fetch(inputs[1], filterStaging);
    void *y = resultStaging ? scratch + resultStaging->offset : outputs[0];
    // Summing onto the bias rounds once. Adding it afterwards would round
    // twice.
    if (biasSpread)
      copy(y, inputs[2], *biasSpread);
    const float alpha = 1, beta = biasSpread ? 1 : 0;
    gpu.callFor(subject, api.cudnnConvolutionForward, library.handle.get(),
                &alpha, input.get(), x, filter.get(), w, window.get(),
                algorithm, scratch, workspaceBytes, &beta, result.get(), y);
    if (resultStaging)
      copy(outputs[0], y, resultStaging->copy);
  }

private:
  void copy(void *target, const void *source, const StridedCopy &plan) const {
    library.copyKernel.run(static_cast<std::byte *>(target),
                           static_cast<const std::byte *>(source), plan,
                           gpu.getStream());
  }

  void checkFitsInt(int64_t value) const {
    if (value > INT32_MAX)
      gpu.failCall(api.cudnnConvolutionForward.name, subject,
                   "cuDNN takes fewer than 2^31 elements; use more ranks");
  }

  /// cuDNN has no convolution in one dimension, so `filler` makes a second.
  std::vector<int> toCudnn(const std::vector<int64_t> &values,
                           int filler) const {
    checkFitsInt(std::ranges::max(values));
    std::vector<int> converted(values.begin(), values.end());
    if (isOneDimensional)
      converted.insert(converted.end() - 1, filler);
    return converted;
  }

  std::vector<int> getSizes(const fb::BufferT &buffer) const {
    checkFitsInt(countElements(buffer.shape));
    return toCudnn(buffer.shape, 1);
  }

  Owned<cudnnTensorDescriptor_t>
  describeTensor(const fb::BufferT &buffer) const {
    std::vector<int> sizes = getSizes(buffer);
    auto tensor = gpu.create(api.cudnnCreateTensorDescriptor,
                             api.cudnnDestroyTensorDescriptor);
    // cuDNN tells the layout from all strides, even those of a size of one.
    gpu.callFor(subject, api.cudnnSetTensorNdDescriptor, tensor.get(),
                getCudnnType(buffer.dtype), sizes.size(), sizes.data(),
                getChannelsLastStrides(sizes).data());
    return tensor;
  }

  Owned<cudnnFilterDescriptor_t>
  describeFilter(const fb::BufferT &buffer) const {
    std::vector<int> sizes = getSizes(buffer);
    auto made = gpu.create(api.cudnnCreateFilterDescriptor,
                           api.cudnnDestroyFilterDescriptor);
    gpu.callFor(subject, api.cudnnSetFilterNdDescriptor, made.get(),
                getCudnnType(buffer.dtype), CUDNN_TENSOR_NHWC, sizes.size(),
                sizes.data());
    return made;
  }

  Owned<cudnnConvolutionDescriptor_t> describeWindow(const Conv &conv) const {
    std::vector<int> padding = toCudnn(conv.padLow, 0);
    auto made = gpu.create(api.cudnnCreateConvolutionDescriptor,
                           api.cudnnDestroyConvolutionDescriptor);
    gpu.callFor(subject, api.cudnnSetConvolutionNdDescriptor, made.get(),
                padding.size(), padding.data(), toCudnn(conv.strides, 1).data(),
                toCudnn(conv.dilations, 1).data(), CUDNN_CROSS_CORRELATION,
                CUDNN_DATA_FLOAT);
    gpu.callFor(subject, api.cudnnSetConvolutionGroupCount, made.get(),
                conv.input->shape[1] / conv.filter->shape[1]);
    // Every other math type lets cuDNN round f32 to TF32.
    gpu.callFor(subject, api.cudnnSetConvolutionMathType, made.get(),
                conv.input->dtype == fb::DType::F32 ? CUDNN_FMA_MATH
                                                    : CUDNN_TENSOR_OP_MATH);
    return made;
  }

  /// Goes by cuDNN's ranking, and never by a timing, so that runs agree.
  void chooseAlgorithm() {
    // An algorithm may be listed once for each of two math types.
    std::array<cudnnConvolutionFwdAlgoPerf_t,
               2 * CUDNN_CONVOLUTION_FWD_ALGO_COUNT>
        ranking{};
    int count = 0;
    gpu.callFor(subject, api.cudnnGetConvolutionForwardAlgorithm_v7,
                library.handle.get(), input.get(), filter.get(), window.get(),
                result.get(), ranking.size(), &count, ranking.data());
    std::vector<cudnnConvolutionFwdAlgo_t> candidates;
    for (const auto &entry : std::span(ranking).first(count))
      if (entry.status == CUDNN_STATUS_SUCCESS &&
          entry.determinism == CUDNN_DETERMINISTIC &&
          std::ranges::count(directAlgorithms, entry.algo))
        candidates.push_back(entry.algo);
    // The ranking is a heuristic, and may leave out what would work.
    candidates.insert(candidates.end(), directAlgorithms.begin(),
                      directAlgorithms.end());

    const auto &getSize = api.cudnnGetConvolutionForwardWorkspaceSize;
    cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
    for (cudnnConvolutionFwdAlgo_t candidate : candidates) {
      algorithm = candidate;
      status = getSize.address(library.handle.get(), input.get(), filter.get(),
                               window.get(), result.get(), algorithm,
                               &workspaceBytes);
      if (status == CUDNN_STATUS_SUCCESS)
        return;
    }
    gpu.failCall(getSize.name, subject, describeStatus(status));
  }

  const Cudnn &library;
  const CudnnApi &api;
  const Gpu &gpu;
  std::string subject;
  bool isOneDimensional;
  Owned<cudnnTensorDescriptor_t> input, result;
  Owned<cudnnFilterDescriptor_t> filter;
  Owned<cudnnConvolutionDescriptor_t> window;
  cudnnConvolutionFwdAlgo_t algorithm{};
  size_t workspaceBytes = 0;
  std::optional<Staging> inputStaging, filterStaging, resultStaging;
  std::optional<StridedCopy> biasSpread;
};

Cudnn::Cudnn(const Gpu &gpu, const CopyKernel &copyKernel, Scratch &scratch)
    : gpu(gpu), copyKernel(copyKernel), scratch(scratch),
      handle(gpu.create(api.cudnnCreate, api.cudnnDestroy)) {
  gpu.call(api.cudnnSetStream, handle.get(), gpu.getStream());
}

std::unique_ptr<LibraryCall> Cudnn::makeCall(const Conv &conv) const {
  return std::make_unique<ConvCall>(*this, conv);
}

} // namespace suffuse::runtime
