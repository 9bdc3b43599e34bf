//===- Cudnn.cpp - Convolution through cuDNN ------------------------------===//

#include "lib/Runtime/Cuda/Cudnn.h"

#include "lib/Runtime/Cuda/CudnnGraph.h"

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

namespace {
class ConvGraph : public CudnnGraph {
public:
  ConvGraph(const Gpu &gpu, cudnnHandle_t handle, const Request &request,
            const Conv &conv)
      : CudnnGraph(gpu, handle, request), conv(conv) {}

  /// cuDNN has no convolution in one dimension, so `filler` makes a second.
  Integers widen(Integers values, int64_t filler = 1) const {
    if (conv.strides.size() == 1)
      values.insert(values.end() - 1, filler);
    return values;
  }

  /// Operands come in the order of the call's.
  Descriptor addNext(const fb::BufferT &buffer, const Integers &shape) {
    return addOperand(count++, buffer, shape, getChannelsLastStrides(shape));
  }
  Descriptor addNext(const fb::BufferT &buffer) {
    return addNext(buffer, widen(buffer.shape));
  }

  Descriptor makeWindow() const {
    Integers strides = widen(conv.strides);
    return make(
        CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
        {{CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE,
          CUDNN_DATA_FLOAT},
         {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
          CUDNN_CROSS_CORRELATION},
         {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Integers{std::ssize(strides)}},
         {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, widen(conv.padLow, 0)},
         {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, widen(conv.padHigh, 0)},
         {CUDNN_ATTR_CONVOLUTION_DILATIONS, widen(conv.dilations)},
         {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, strides}});
  }

  /// Tensor cores round f32 to TF32.
  std::vector<Algorithm> list() const {
    return listAlgorithms(conv.allowsTf32 ||
                          conv.input->dtype != fb::DType::F32);
  }

private:
  const Conv &conv;
  size_t count = 0;
};
} // namespace

std::vector<Algorithm> Cudnn::listAlgorithms(const Conv &conv,
                                             const Request &request) const {
  ConvGraph graph(gpu, handle.get(), request, conv);
  Integers shape = graph.widen(conv.result->shape), channels(shape.size(), 1);
  channels[1] = shape[1];
  Descriptor input = graph.addNext(*conv.input);
  Descriptor filter = graph.addNext(*conv.filter);
  Descriptor bias = conv.bias ? graph.addNext(*conv.bias, channels) : nullptr;
  Descriptor result = graph.addNext(*conv.result);
  Descriptor sums = bias ? graph.addVirtual(CUDNN_DATA_FLOAT, shape,
                                            getChannelsLastStrides(shape))
                         : result;
  graph.addOperation(
      CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
      {{CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, input},
       {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, filter},
       {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, sums},
       {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, graph.makeWindow()},
       {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F},
       {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT,
        0.0F}});
  if (bias)
    graph.addPointwise(CUDNN_POINTWISE_ADD, {sums, bias}, result);
  return graph.list();
}

std::vector<Algorithm> Cudnn::listAlgorithms(const ConvFilterGrad &conv,
                                             const Request &request) const {
  ConvGraph graph(gpu, handle.get(), request, conv);
  Descriptor cotangent = graph.addNext(*conv.result);
  Descriptor input = graph.addNext(*conv.input);
  Descriptor filter = graph.addNext(*conv.filter);
  graph.addOperation(
      CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
      {{CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, cotangent},
       {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, input},
       {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, filter},
       {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
        graph.makeWindow()},
       {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, CUDNN_TYPE_FLOAT,
        1.0F},
       {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA, CUDNN_TYPE_FLOAT,
        0.0F}});
  return graph.list();
}

} // namespace suffuse::runtime
