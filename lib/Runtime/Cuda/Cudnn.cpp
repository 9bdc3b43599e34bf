//===- Cudnn.cpp - Convolution and attention through cuDNN ----------------===//
//
// Attention is spelt out as its products, its masks and its softmax. cuDNN
// knows that pattern, and runs it as one kernel that stores no scores. Its
// single op for attention has the same engines, but no masks before
// release 9.21.
//
//===----------------------------------------------------------------------===//

#include "lib/Runtime/Cuda/Cudnn.h"

#include "lib/Runtime/Cuda/CudnnGraph.h"
#include "lib/Support/Fail.h"

#include <cmath>

namespace suffuse::runtime {

using Descriptor = CudnnGraph::Descriptor;
using Integers = CudnnGraph::Integers;

Cudnn::Cudnn(const Gpu &gpu)
    : gpu(gpu), handle(gpu.create(api.cudnnCreate, api.cudnnDestroy)) {
  gpu.call(api.cudnnSetStream, handle.get(), gpu.getStream());
}

/// cuDNN tells the layout from all strides, even those of a size of one.
static Integers getChannelsLastStrides(const Integers &shape) {
  Integers strides(shape.size(), 1);
  int64_t stride = shape[1];
  for (size_t dim = shape.size() - 1; dim > 1; --dim) {
    strides[dim] = stride;
    stride *= shape[dim];
  }
  strides[0] = stride;
  return strides;
}

std::vector<Algorithm> Cudnn::listAlgorithms(const Conv &conv,
                                             const Request &request) const {
  CudnnGraph graph(gpu, handle.get(), request);
  // cuDNN has no convolution in one dimension, so `filler` makes a second.
  auto widen = [&](Integers values, int64_t filler) {
    if (conv.strides.size() == 1)
      values.insert(values.end() - 1, filler);
    return values;
  };
  size_t count = 0;
  auto addOperand = [&](const fb::BufferT &buffer, const Integers &shape) {
    return graph.addOperand(count++, buffer, shape,
                            getChannelsLastStrides(shape));
  };
  Integers shape = widen(conv.result->shape, 1), channels(shape.size(), 1);
  channels[1] = shape[1];
  Descriptor input = addOperand(*conv.input, widen(conv.input->shape, 1));
  Descriptor filter = addOperand(*conv.filter, widen(conv.filter->shape, 1));
  Descriptor bias = conv.bias ? addOperand(*conv.bias, channels) : nullptr;
  Descriptor result = addOperand(*conv.result, shape);
  Descriptor sums = bias ? graph.addVirtual(CUDNN_DATA_FLOAT, shape,
                                            getChannelsLastStrides(shape))
                         : result;

  Descriptor window = graph.make(
      CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
      {{CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE,
        CUDNN_DATA_FLOAT},
       {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
        CUDNN_CROSS_CORRELATION},
       {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Integers{std::ssize(shape) - 2}},
       {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, widen(conv.padLow, 0)},
       {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, widen(conv.padHigh, 0)},
       {CUDNN_ATTR_CONVOLUTION_DILATIONS, widen(conv.dilations, 1)},
       {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, widen(conv.strides, 1)}});
  graph.addOperation(
      CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
      {{CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, input},
       {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, filter},
       {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, sums},
       {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, window},
       {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F},
       {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT,
        0.0F}});
  if (bias)
    graph.addPointwise(CUDNN_POINTWISE_ADD, {sums, bias}, result);
  // Tensor cores round f32 to TF32.
  return graph.listAlgorithms(conv.allowsTf32 ||
                              conv.input->dtype != fb::DType::F32);
}

namespace {
class AttentionGraph : public CudnnGraph {
public:
  AttentionGraph(const Gpu &gpu, cudnnHandle_t handle, const Request &request,
                 const Attention &attention)
      : CudnnGraph(gpu, handle, request), scoreShape(attention.query->shape),
        rowShape(scoreShape) {
    scoreShape.back() = attention.key->shape[2];
    rowShape.back() = 1;

    Descriptor scores = addScores(attention);
    Descriptor largest = reduce(CUDNN_REDUCE_TENSOR_MAX, scores);
    Descriptor weights = apply(CUDNN_POINTWISE_EXP,
                               {apply(CUDNN_POINTWISE_SUB, {scores, largest})});
    Descriptor total = reduce(CUDNN_REDUCE_TENSOR_ADD, weights);

    // The pattern has the log-sum-exp even where nothing reads it.
    size_t inputs = attention.mask ? 4 : 3;
    Descriptor logarithm = addDense(CUDNN_DATA_FLOAT, rowShape);
    addPointwise(CUDNN_POINTWISE_LOG, {total}, logarithm);
    addPointwise(CUDNN_POINTWISE_ADD, {largest, logarithm},
                 attention.logSumExp
                     ? addOperand(inputs + 1, *attention.logSumExp, rowShape,
                                  getRowMajorStrides(rowShape))
                     : addDense(CUDNN_DATA_FLOAT, rowShape));

    weights = apply(CUDNN_POINTWISE_DIV, {weights, total},
                    getCudnnType(attention.query->dtype));
    Descriptor value = addMatrices(2, *attention.value);
    multiply(weights, value, addMatrices(inputs, *attention.result));
  }

private:
  /// cuDNN moves 16 bytes at a time, and does not check that it can.
  static Integers getAlignedStrides(const fb::BufferT &buffer) {
    constexpr int64_t accessBytes = 16;
    int64_t size = getElementSize(buffer.dtype), multiples = buffer.offset;
    Integers strides = buffer.strides;
    for (size_t dim = 0; dim + 1 < strides.size(); ++dim) {
      if (buffer.shape[dim] == 1)
        strides[dim] = (getSpanBytes(buffer) + accessBytes - 1) / accessBytes *
                       accessBytes / size;
      multiples |= strides[dim] * size;
    }
    if (multiples % accessBytes != 0)
      fail("cuDNN needs rows that begin at multiples of {} bytes", accessBytes);
    return strides;
  }

  Descriptor addMatrices(size_t number, const fb::BufferT &buffer) {
    return addOperand(number, buffer, buffer.shape, getAlignedStrides(buffer));
  }

  Descriptor addDense(cudnnDataType_t type, const Integers &shape) {
    return addVirtual(type, shape, getRowMajorStrides(shape));
  }

  Descriptor apply(cudnnPointwiseMode_t mode,
                   const std::vector<Descriptor> &operands,
                   cudnnDataType_t type = CUDNN_DATA_FLOAT,
                   std::vector<Attribute> settings = {}) {
    Descriptor result = addDense(type, scoreShape);
    addPointwise(mode, operands, result, std::move(settings));
    return result;
  }

  Descriptor reduce(cudnnReduceTensorOp_t kind, const Descriptor &scores) {
    Descriptor result = addDense(CUDNN_DATA_FLOAT, rowShape);
    Descriptor reduction = make(CUDNN_BACKEND_REDUCTION_DESCRIPTOR,
                                {{CUDNN_ATTR_REDUCTION_OPERATOR,
                                  CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, kind},
                                 {CUDNN_ATTR_REDUCTION_COMP_TYPE,
                                  CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT}});
    addOperation(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
                 {{CUDNN_ATTR_OPERATION_REDUCTION_DESC, reduction},
                  {CUDNN_ATTR_OPERATION_REDUCTION_XDESC, scores},
                  {CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result}});
    return result;
  }

  void multiply(const Descriptor &lhs, const Descriptor &rhs,
                const Descriptor &result) {
    Descriptor matmul = make(CUDNN_BACKEND_MATMUL_DESCRIPTOR,
                             {{CUDNN_ATTR_MATMUL_COMP_TYPE,
                               CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT}});
    addOperation(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
                 {{CUDNN_ATTR_OPERATION_MATMUL_DESC, matmul},
                  {CUDNN_ATTR_OPERATION_MATMUL_ADESC, lhs},
                  {CUDNN_ATTR_OPERATION_MATMUL_BDESC, rhs},
                  {CUDNN_ATTR_OPERATION_MATMUL_CDESC, result}});
  }

  Descriptor addScores(const Attention &attention) {
    Descriptor query = addMatrices(0, *attention.query);
    Integers shape = attention.key->shape;
    Integers strides = getAlignedStrides(*attention.key);
    std::swap(shape[2], shape[3]);
    std::swap(strides[2], strides[3]);
    Descriptor key = addOperand(1, *attention.key, shape, strides);
    Descriptor scores = addDense(CUDNN_DATA_FLOAT, scoreShape);
    multiply(query, key, scores);
    scores = apply(CUDNN_POINTWISE_MUL, {scores, addNumber(attention.scale)});

    if (const fb::BufferT *mask = attention.mask) {
      // Batches and heads may share a mask by its shape, and queries by a
      // stride.
      shape = mask->shape;
      strides = getAlignedStrides(*mask);
      if (shape[2] != scoreShape[2])
        strides[2] = 0;
      shape[2] = scoreShape[2];
      scores = apply(CUDNN_POINTWISE_ADD,
                     {scores, addOperand(3, *mask, shape, strides)});
    }
    if (!attention.isCausal)
      return scores;
    auto count = [&](int64_t dim) {
      return apply(CUDNN_POINTWISE_GEN_INDEX, {scores}, CUDNN_DATA_INT32,
                   {{CUDNN_ATTR_POINTWISE_AXIS, Integers{dim}}});
    };
    Descriptor isSeen =
        apply(CUDNN_POINTWISE_CMP_GE, {count(2), count(3)}, CUDNN_DATA_BOOLEAN);
    return apply(CUDNN_POINTWISE_BINARY_SELECT,
                 {scores, addNumber(-INFINITY), isSeen});
  }

  Integers scoreShape, rowShape;
};
} // namespace

std::vector<Algorithm> Cudnn::listAlgorithms(const Attention &attention,
                                             const Request &request) const {
  // NVIDIA's own front end refuses attention on 9.10.0 and 9.10.1, for their
  // faults. Earlier releases differ in what they take without saying so.
  constexpr size_t oldestVersion = 91002;
  if (size_t version = api.cudnnGetVersion.address(); version < oldestVersion)
    fail("cuDNN {} is older than {}", version, oldestVersion);
  return AttentionGraph(gpu, handle.get(), request, attention)
      .listAlgorithms(/*mayUseTensorCores=*/true);
}

} // namespace suffuse::runtime
