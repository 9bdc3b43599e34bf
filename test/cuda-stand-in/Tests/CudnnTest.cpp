//===- CudnnTest.cpp - Convolutions and their contracts -------------------===//

#include "test/cuda-stand-in/Tests/Support.h"

#include <cudnn.h>

#include <numeric>

using namespace suffuse::standin;

namespace {

using Ints = std::vector<int>;

int multiplyAll(const Ints &sizes) {
  return std::reduce(sizes.begin(), sizes.end(), 1, std::multiplies());
}

Ints getStrides(const Ints &sizes, bool isChannelsLast) {
  Ints strides;
  for (auto next = sizes.begin() + 1; next <= sizes.end(); ++next)
    strides.push_back(multiplyAll({next, sizes.end()}) *
                      (isChannelsLast && strides.size() > 1 ? sizes[1] : 1));
  if (isChannelsLast)
    strides[1] = 1;
  return strides;
}

cudnnTensorDescriptor_t describe(const Ints &sizes,
                                 bool isChannelsLast = false) {
  cudnnTensorDescriptor_t descriptor = nullptr;
  EXPECT_OK(cudnnCreateTensorDescriptor(&descriptor));
  EXPECT_OK(cudnnSetTensorNdDescriptor(
      descriptor, CUDNN_DATA_FLOAT, sizes.size(), sizes.data(),
      getStrides(sizes, isChannelsLast).data()));
  return descriptor;
}

Ints unflatten(int index, const Ints &sizes) {
  Ints position(sizes.size());
  for (size_t dim = sizes.size(); dim-- > 0; index /= sizes[dim])
    position[dim] = index % sizes[dim];
  return position;
}

struct Conv {
  Ints input = {1, 1, 1, 1}, filter = {1, 1, 1, 1}, output = {1, 1, 1, 1};
  Ints padding = {0, 0}, strides = {1, 1}, dilations = {1, 1};
  int groups = 1;
  bool isChannelsLast = false;
  bool isFilterChannelsLast = isChannelsLast;
  cudnnMathType_t mathType = CUDNN_FMA_MATH;
  /// The best by default.
  std::optional<cudnnConvolutionFwdAlgo_t> algorithm;
  size_t workspaceBytes = 8192;
  Floats x = countFrom(-100, multiplyAll(input)),
         w = countFrom(-20, multiplyAll(filter));

  Floats run(Gpu &gpu) const {
    cudnnHandle_t handle = nullptr;
    cudnnFilterDescriptor_t wDescriptor = nullptr;
    cudnnConvolutionDescriptor_t descriptor = nullptr;
    EXPECT_OK(cudnnCreate(&handle));
    EXPECT_OK(cudnnSetStream(handle, gpu.stream));
    EXPECT_OK(cudnnCreateFilterDescriptor(&wDescriptor));
    EXPECT_OK(cudnnSetFilterNdDescriptor(
        wDescriptor, CUDNN_DATA_FLOAT,
        isFilterChannelsLast ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW,
        filter.size(), filter.data()));
    EXPECT_OK(cudnnCreateConvolutionDescriptor(&descriptor));
    EXPECT_OK(cudnnSetConvolutionNdDescriptor(
        descriptor, padding.size(), padding.data(), strides.data(),
        dilations.data(), CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
    EXPECT_OK(cudnnSetConvolutionGroupCount(descriptor, groups));
    EXPECT_OK(cudnnSetConvolutionMathType(descriptor, mathType));
    cudnnTensorDescriptor_t xDescriptor = describe(input, isChannelsLast),
                            yDescriptor = describe(output, isChannelsLast);

    Ints sizes(output.size());
    EXPECT_OK(cudnnGetConvolutionNdForwardOutputDim(
        descriptor, xDescriptor, wDescriptor, sizes.size(), sizes.data()));
    EXPECT_EQ(sizes, output);
    cudnnConvolutionFwdAlgoPerf_t best = {};
    int found = 0;
    EXPECT_OK(cudnnGetConvolutionForwardAlgorithm_v7(
        handle, xDescriptor, wDescriptor, descriptor, yDescriptor, 1, &found,
        &best));
    float one = 1, zero = 0;
    CUdeviceptr y = gpu.allocate(4 * multiplyAll(output));
    EXPECT_OK(cudnnConvolutionForward(
        handle, &one, xDescriptor, asPointer(gpu.upload(x)), wDescriptor,
        asPointer(gpu.upload(w)), descriptor, algorithm.value_or(best.algo),
        asPointer(gpu.allocate(workspaceBytes)), workspaceBytes, &zero,
        yDescriptor, asPointer(y)));
    return gpu.download(y, multiplyAll(output));
  }

  Floats computeReference() const {
    auto locate = [](const Ints &position, const Ints &sizes,
                     bool isChannelsLast) {
      return std::inner_product(position.begin(), position.end(),
                                getStrides(sizes, isChannelsLast).begin(), 0);
    };
    Floats y(multiplyAll(output));
    for (int index = 0; index < y.size(); ++index) {
      Ints to = unflatten(index, output);
      for (int term = 0; term < w.size() / filter[0]; ++term) {
        Ints tap = unflatten(term, filter), from = to;
        tap[0] = to[1];
        from[1] = to[1] / (output[1] / groups) * filter[1] + tap[1];
        bool isInside = true;
        for (size_t dim = 2; dim < to.size(); ++dim) {
          from[dim] = to[dim] * strides[dim - 2] - padding[dim - 2] +
                      tap[dim] * dilations[dim - 2];
          isInside &= from[dim] >= 0 && from[dim] < input[dim];
        }
        if (isInside)
          y[locate(to, output, isChannelsLast)] +=
              x[locate(from, input, isChannelsLast)] *
              w[locate(tap, filter, isFilterChannelsLast)];
      }
    }
    return y;
  }
};

TEST(Cudnn, ConvolvesInTwoAndThreeDimensions) {
  Gpu gpu;
  for (bool isChannelsLast : {false, true}) {
    Conv flat{
        {2, 4, 9, 8},  {6, 2, 3, 2}, {2, 6, 5, 10}, {1, 2}, {2, 1}, {1, 2}, 2,
        isChannelsLast};
    EXPECT_EQ(flat.run(gpu), flat.computeReference());
    Conv solid{{1, 2, 4, 5, 3},
               {17, 2, 2, 3, 1},
               {1, 17, 5, 2, 3},
               {1, 0, 0},
               {1, 2, 1},
               {1, 1, 1},
               1,
               isChannelsLast};
    EXPECT_EQ(solid.run(gpu), solid.computeReference());
  }
}

TEST(Cudnn, RoundsToTf32UnlessToldNotTo) {
  Gpu gpu;
  EXPECT_EQ((Conv{.x = {4097}, .w = {1}}.run(gpu)), Floats{4097});
  EXPECT_EQ(
      (Conv{.mathType = CUDNN_DEFAULT_MATH, .x = {4097}, .w = {1}}.run(gpu)),
      Floats{4096});
}

TEST(Cudnn, AddsABias) {
  Gpu gpu;
  cudnnHandle_t handle = nullptr;
  EXPECT_OK(cudnnCreate(&handle));
  EXPECT_OK(cudnnSetStream(handle, gpu.stream));
  CUdeviceptr sum = gpu.upload({1, 2, 3, 4});
  float alpha = 10, beta = 2;
  EXPECT_OK(cudnnAddTensor(handle, &alpha, describe({1, 2, 1, 1}),
                           asPointer(gpu.upload({1, 2})), &beta,
                           describe({1, 2, 1, 2}), asPointer(sum)));
  EXPECT_EQ(gpu.download(sum, 4), (Floats{12, 14, 26, 28}));
  EXPECT_OK(cudnnDestroy(handle));
}

TEST(CudnnFault, BrokenContracts) {
  for (const auto &[pattern, conv] : std::map<std::string, Conv>{
           {"described as 1x1x2x1, but is 1x1x1x1", {.output = {1, 1, 2, 1}}},
           {"disagree with 2 groups", {.groups = 2}},
           {"padding must not be negative", {.padding = {-1, 0}}},
           {"workspace has 16 bytes", {.workspaceBytes = 16}},
           {"the input: out of bounds",
            {.input = {2, 1, 1, 1}, .output = {2, 1, 1, 1}, .x = {1}}},
           {"algorithm 1 does not support",
            {.dilations = {2, 2},
             .algorithm = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM}},
           {"does not support these layouts",
            {.input = {1, 2, 2, 2},
             .filter = {1, 2, 2, 2},
             .isFilterChannelsLast = true}}})
    expectFault(pattern, [&](Gpu &gpu) { conv.run(gpu); });
}

} // namespace
