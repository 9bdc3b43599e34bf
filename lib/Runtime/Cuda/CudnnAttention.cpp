//===- CudnnAttention.cpp - Attention through cuDNN -----------------------===//
//
// Attention is spelt out as its products, its masks and its softmax, and so is
// its gradient. cuDNN knows those patterns, and runs each as a kernel that
// stores no scores. Its single op for attention has the same engines, but no
// masks before release 9.21.
//
//===----------------------------------------------------------------------===//

#include "lib/Runtime/Cuda/Cudnn.h"

#include "lib/Runtime/Cuda/CudnnGraph.h"
#include "lib/Support/Fail.h"

#include <cmath>

namespace suffuse::runtime {

namespace {
class AttentionGraph : public CudnnGraph {
public:
  AttentionGraph(const Gpu &gpu, cudnnHandle_t handle, const Request &request,
                 const Attention &attention)
      : CudnnGraph(gpu, handle, request), scoreShape(attention.query->shape),
        rowShape(scoreShape) {
    scoreShape.back() = attention.key->shape[2];
    rowShape.back() = 1;
  }

  void addForward(const Attention &attention) {
    Descriptor query = addMatrices(0, *attention.query);
    Descriptor scores =
        addScores(attention, query, addTransposed(1, *attention.key), 3);
    if (attention.isCausal)
      scores = hideLateKeys(scores);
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

  void addBackward(const AttentionGrad &attention) {
    cudnnDataType_t narrow = getCudnnType(attention.query->dtype);
    size_t inputs = attention.mask ? 8 : 7;
    Descriptor cotangent = addMatrices(3, *attention.cotangent);
    Descriptor products = addDense(CUDNN_DATA_FLOAT, attention.result->shape);
    addPointwise(CUDNN_POINTWISE_MUL,
                 {cotangent, addMatrices(inputs - 2, *attention.result)},
                 products);
    Descriptor sums = reduce(CUDNN_REDUCE_TENSOR_ADD, products);
    Descriptor mean = addScratch(rowShape);
    addPointwise(CUDNN_POINTWISE_MUL, {sums, addNumber(1)}, mean);

    Descriptor query = addMatrices(0, *attention.query);
    Descriptor key = addTransposed(1, *attention.key);
    Descriptor scores = addScores(attention, query, key, 5);
    scores =
        apply(CUDNN_POINTWISE_SUB,
              {scores, addOperand(inputs - 1, *attention.logSumExp, rowShape,
                                  getRowMajorStrides(rowShape))});
    Descriptor weights =
        apply(CUDNN_POINTWISE_EXP,
              {attention.isCausal ? hideLateKeys(scores) : scores});
    Integers scoreStrides = getRowMajorStrides(scoreShape);
    Descriptor byKey = transpose(weights, narrow, scoreShape, scoreStrides);
    multiply(byKey, cotangent, addMatrices(inputs + 2, *attention.valueGrad));

    Descriptor gradients = addDense(CUDNN_DATA_FLOAT, scoreShape);
    multiply(cotangent, addTransposed(2, *attention.value), gradients);
    gradients = apply(CUDNN_POINTWISE_SUB, {gradients, mean});
    gradients = apply(CUDNN_POINTWISE_MUL, {gradients, weights});
    gradients =
        apply(CUDNN_POINTWISE_MUL, {gradients, addNumber(attention.scale)});
    byKey = transpose(gradients, narrow, scoreShape, scoreStrides);
    multiply(byKey, query, addMatrices(inputs + 1, *attention.keyGrad));

    key = transpose(key, narrow, swapLast(attention.key->shape),
                    swapLast(getAlignedStrides(*attention.key)));
    Descriptor wide = addScratch(attention.query->shape);
    multiply(gradients, key, wide);
    addPointwise(CUDNN_POINTWISE_IDENTITY, {wide},
                 addMatrices(inputs, *attention.queryGrad));
  }

private:
  static Integers swapLast(Integers values) {
    std::swap(values[2], values[3]);
    return values;
  }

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

  Descriptor addTransposed(size_t number, const fb::BufferT &buffer) {
    return addOperand(number, buffer, swapLast(buffer.shape),
                      swapLast(getAlignedStrides(buffer)));
  }

  /// cuDNN's reshape is a view with other strides.
  Descriptor transpose(const Descriptor &tensor, cudnnDataType_t type,
                       const Integers &shape, const Integers &strides) {
    Descriptor result = addVirtual(type, swapLast(shape), swapLast(strides));
    addOperation(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR,
                 {{CUDNN_ATTR_OPERATION_RESHAPE_XDESC, tensor},
                  {CUDNN_ATTR_OPERATION_RESHAPE_YDESC, result}});
    return result;
  }

  Descriptor addScores(const Attention &attention, const Descriptor &query,
                       const Descriptor &key, size_t maskNumber) {
    Descriptor scores = addDense(CUDNN_DATA_FLOAT, scoreShape);
    multiply(query, key, scores);
    scores = apply(CUDNN_POINTWISE_MUL, {scores, addNumber(attention.scale)});
    const fb::BufferT *mask = attention.mask;
    if (!mask)
      return scores;
    // Batches and heads may share a mask by its shape, and queries by a stride.
    Integers shape = mask->shape, strides = getAlignedStrides(*mask);
    if (shape[2] != scoreShape[2])
      strides[2] = 0;
    shape[2] = scoreShape[2];
    return apply(CUDNN_POINTWISE_ADD,
                 {scores, addOperand(maskNumber, *mask, shape, strides)});
  }

  Descriptor hideLateKeys(const Descriptor &scores) {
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

void Cudnn::requireVersion(size_t oldest) const {
  if (size_t version = api.cudnnGetVersion.address(); version < oldest)
    fail("cuDNN {} is older than {}", version, oldest);
}

std::vector<Algorithm> Cudnn::listAlgorithms(const Attention &attention,
                                             const Request &request) const {
  // NVIDIA's own front end refuses attention on 9.10.0 and 9.10.1, for their
  // faults. Earlier releases differ in what they take without saying so.
  requireVersion(91002);
  AttentionGraph graph(gpu, handle.get(), request, attention);
  graph.addForward(attention);
  return graph.listAlgorithms(/*mayUseTensorCores=*/true);
}

std::vector<Algorithm> Cudnn::listAlgorithms(const AttentionGrad &attention,
                                             const Request &request) const {
  // Up to 9.15.0, that front end masks a ragged block of keys itself.
  requireVersion(attention.key->shape[2] % 128 == 0 ? 91002 : 91501);
  AttentionGraph graph(gpu, handle.get(), request, attention);
  graph.addBackward(attention);
  // The engines that repeat their results store all the scores' gradients.
  return graph.listAlgorithms(/*mayUseTensorCores=*/true, /*mayVary=*/true);
}

} // namespace suffuse::runtime
