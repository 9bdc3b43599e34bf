//===- CudnnGraph.cpp - Checks and runs a graph of operations -------------===//

#include "test/cuda-stand-in/Libraries/CudnnGraph.h"
#include "test/cuda-stand-in/Core/Floats.h"
#include "test/cuda-stand-in/Core/MatrixProduct.h"
#include "test/cuda-stand-in/Libraries/Convolution.h"

#include <fmt/ranges.h>

#include <numeric>
#include <utility>

namespace suffuse::standin {
namespace {

using Sizes = std::vector<int64_t>;
using Values = CudnnGraph::Values;

constexpr uint64_t workspaceAlignment = 16;

int64_t multiplyAll(std::span<const int64_t> sizes) {
  return std::reduce(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

void requireBroadcast(const Sizes &from, const Sizes &to) {
  require(std::ranges::equal(
              from, to, [](int64_t a, int64_t b) { return a == 1 || a == b; }),
          "{} does not broadcast to {}", fmt::join(from, "x"),
          fmt::join(to, "x"));
}

/// For each element of `to`, the element of `from` that is broadcast to it.
std::vector<int64_t> listSources(const Sizes &from, const Sizes &to) {
  std::vector<int64_t> sources = {0};
  for (size_t dim = 0; dim < to.size(); ++dim) {
    std::vector<int64_t> longer;
    longer.reserve(sources.size() * to[dim]);
    for (int64_t source : sources)
      for (int64_t index = 0; index < to[dim]; ++index)
        longer.push_back(from[dim] == 1 ? source : source * from[dim] + index);
    sources = std::move(longer);
  }
  return sources;
}

/// Transposes each of a series of matrices.
Values transpose(const Values &values, int64_t rows, int64_t columns) {
  Values result(values.size());
  for (int64_t first = 0; first < std::ssize(values); first += rows * columns)
    for (int64_t row = 0; row < rows; ++row)
      for (int64_t column = 0; column < columns; ++column)
        result[first + column * rows + row] =
            values[first + row * columns + column];
  return result;
}

int64_t countPositions(const Sizes &sizes) {
  return multiplyAll(std::span(sizes).subspan(2));
}

Convolution readWindow(const CudnnDescriptor &operation,
                       CudnnDescriptor::Name name, CudnnDescriptor::Name alpha,
                       CudnnDescriptor::Name beta) {
  const CudnnDescriptor &window = operation.follow(name);
  require(window.get<int>(CUDNN_ATTR_CONVOLUTION_CONV_MODE,
                          CUDNN_TYPE_CONVOLUTION_MODE) ==
                  CUDNN_CROSS_CORRELATION &&
              operation.get<float>(alpha, CUDNN_TYPE_FLOAT) == 1 &&
              operation.get<float>(beta, CUDNN_TYPE_FLOAT) == 0,
          "the stand-in has only plain cross-correlation");
  return {window.getAll(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
          window.getAll(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS),
          window.getAll(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
          window.getAll(CUDNN_ATTR_CONVOLUTION_DILATIONS)};
}

using Formula = float (*)(float, float, float);

Formula getFormula(cudnnPointwiseMode_t mode) {
  switch (mode) {
  case CUDNN_POINTWISE_IDENTITY:
    return [](float x, float, float) { return x; };
  case CUDNN_POINTWISE_ADD:
    return [](float x, float b, float) { return x + b; };
  case CUDNN_POINTWISE_SUB:
    return [](float x, float b, float) { return x - b; };
  case CUDNN_POINTWISE_MUL:
    return [](float x, float b, float) { return x * b; };
  case CUDNN_POINTWISE_DIV:
    return [](float x, float b, float) { return x / b; };
  case CUDNN_POINTWISE_EXP:
    return [](float x, float, float) { return std::exp(x); };
  case CUDNN_POINTWISE_LOG:
    return [](float x, float, float) { return std::log(x); };
  case CUDNN_POINTWISE_CMP_GE:
    return [](float x, float b, float) { return x >= b ? 1.0F : 0.0F; };
  case CUDNN_POINTWISE_BINARY_SELECT:
    return [](float x, float b, float t) { return t != 0 ? x : b; };
  default:
    fail(CUDA_ERROR_NOT_SUPPORTED, "the stand-in lacks pointwise mode {}",
         fmt::underlying(mode));
  }
}

} // namespace

CudnnGraph::CudnnGraph(const CudnnDescriptor &graph) {
  for (const auto &operation :
       graph.find(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR)
           .references) {
    switch (operation->kind) {
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
      addConvolution(*operation);
      break;
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
      addFilterGradient(*operation);
      break;
    case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
      addReshape(*operation);
      break;
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
      addMatmul(*operation);
      break;
    case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
      addPointwise(*operation);
      break;
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
      addReduction(*operation);
      break;
    default:
      fail(CUDA_ERROR_NOT_SUPPORTED, "the stand-in lacks operation {}",
           fmt::underlying(operation->kind));
    }
  }
}

int64_t CudnnGraph::addEdge(const CudnnDescriptor &tensor) {
  auto isSet = [&](CudnnDescriptor::Name name) {
    return tensor.has(name) && tensor.get<uint8_t>(name, CUDNN_TYPE_BOOLEAN);
  };
  auto type = tensor.get<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE,
                                          CUDNN_TYPE_DATA_TYPE);
  Edge edge{{type == CUDNN_DATA_HALF       ? ElementType::F16
             : type == CUDNN_DATA_BFLOAT16 ? ElementType::Bf16
                                           : ElementType::F32,
             tensor.getAll(CUDNN_ATTR_TENSOR_DIMENSIONS),
             tensor.getAll(CUDNN_ATTR_TENSOR_STRIDES)},
            tensor.get(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT),
            isSet(CUDNN_ATTR_TENSOR_IS_VIRTUAL),
            isSet(CUDNN_ATTR_TENSOR_IS_BY_VALUE)};
  require(edge.isVirtual || edge.tensor.type != ElementType::F32 ||
              type == CUDNN_DATA_FLOAT,
          "the stand-in lacks type {} in memory", fmt::underlying(type));
  const Sizes &sizes = edge.tensor.sizes;
  require(sizes.size() >= 4 && sizes.size() == edge.tensor.strides.size() &&
              std::ranges::min(sizes) > 0,
          "a tensor of {} is empty, or lacks dimensions or strides",
          fmt::join(sizes, "x"));
  return edges.emplace(tensor.get(CUDNN_ATTR_TENSOR_UNIQUE_ID), edge)
      .first->first;
}

std::vector<Sizes>
CudnnGraph::addNode(const CudnnDescriptor &operation,
                    const std::vector<CudnnDescriptor::Name> &inputs,
                    CudnnDescriptor::Name output) {
  Node &node = nodes.emplace_back();
  std::vector<Sizes> sizes;
  for (CudnnDescriptor::Name name : inputs) {
    const Edge &edge =
        edges[node.inputs.emplace_back(addEdge(operation.follow(name)))];
    require(!edge.isVirtual || edge.isResult,
            "no earlier operation makes a virtual operand");
    sizes.push_back(edge.tensor.sizes);
  }
  node.output = addEdge(operation.follow(output));
  Edge &result = edges[node.output];
  require(!std::exchange(result.isResult, true),
          "two operations make tensor {}", node.output);
  sizes.push_back(result.tensor.sizes);
  return sizes;
}

void CudnnGraph::addConvolution(const CudnnDescriptor &operation) {
  convolves = true;
  Convolution convolution =
      readWindow(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                 CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                 CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA);
  std::vector<Sizes> sizes =
      addNode(operation,
              {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
               CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W},
              CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y);
  Sizes output = convolution.getOutputSizes(sizes[0], sizes[1]);
  require(output == sizes[2], "the output is described as {}, but is {}",
          fmt::join(sizes[2], "x"), fmt::join(output, "x"));
  nodes.back().compute = [=](std::span<const Values *const> inputs) {
    auto putChannelsLast = [&](int i) {
      return transpose(*inputs[i], sizes[i][1], countPositions(sizes[i]));
    };
    return transpose(convolution.run(sizes[0], putChannelsLast(0), sizes[1],
                                     putChannelsLast(1)),
                     countPositions(output), output[1]);
  };
}

void CudnnGraph::addFilterGradient(const CudnnDescriptor &operation) {
  convolves = true;
  Convolution convolution = readWindow(
      operation, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA);
  std::vector<Sizes> sizes =
      addNode(operation,
              {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY},
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW);
  Sizes output = convolution.getOutputSizes(sizes[0], sizes[2]);
  require(output == sizes[1], "the cotangent is described as {}, but is {}",
          fmt::join(sizes[1], "x"), fmt::join(output, "x"));
  nodes.back().compute = [=](std::span<const Values *const> inputs) {
    auto putChannelsLast = [&](int i) {
      return transpose(*inputs[i], sizes[i][1], countPositions(sizes[i]));
    };
    return transpose(
        convolution.findFilterGradient(sizes[0], putChannelsLast(0), sizes[2],
                                       putChannelsLast(1)),
        countPositions(sizes[2]), sizes[2][1]);
  };
}

void CudnnGraph::addReshape(const CudnnDescriptor &operation) {
  Sizes sizes = addNode(operation, {CUDNN_ATTR_OPERATION_RESHAPE_XDESC},
                        CUDNN_ATTR_OPERATION_RESHAPE_YDESC)
                    .front();
  Tensor from = edges[nodes.back().inputs[0]].tensor;
  const Tensor &to = edges[nodes.back().output].tensor;
  std::swap(from.sizes[2], from.sizes[3]);
  std::swap(from.strides[2], from.strides[3]);
  require(from.sizes == to.sizes && from.strides == to.strides,
          "the stand-in reshapes only to transpose matrices");
  nodes.back().compute = [=](std::span<const Values *const> inputs) {
    return transpose(*inputs[0], sizes[2], sizes[3]);
  };
}

/// Neighbouring heads of A may share one of B.
void CudnnGraph::addMatmul(const CudnnDescriptor &operation) {
  std::vector<Sizes> sizes = addNode(
      operation,
      {CUDNN_ATTR_OPERATION_MATMUL_ADESC, CUDNN_ATTR_OPERATION_MATMUL_BDESC},
      CUDNN_ATTR_OPERATION_MATMUL_CDESC);
  const Sizes &a = sizes[0], &b = sizes[1], &c = sizes[2];
  require(a.size() == 4 && b.size() == 4 && a[0] == b[0] && a[1] % b[1] == 0 &&
              a[3] == b[2] && c == Sizes{a[0], a[1], a[2], b[3]},
          "{} times {} is not {}", fmt::join(a, "x"), fmt::join(b, "x"),
          fmt::join(c, "x"));
  nodes.back().compute = [=](std::span<const Values *const> inputs) {
    int64_t rows = a[1] / b[1] * a[2], depth = b[2], columns = b[3];
    Values right = transpose(*inputs[1], depth, columns),
           result(multiplyAll(c));
    for (int64_t batch = 0; batch < b[0] * b[1]; ++batch)
      PackedMatrix(&right[batch * depth * columns], depth, columns,
                   chooseCut(depth, {a, b}))
          .multiply(&(*inputs[0])[batch * rows * depth], rows,
                    &result[batch * rows * columns], columns);
    return result;
  };
}

void CudnnGraph::addPointwise(const CudnnDescriptor &operation) {
  const CudnnDescriptor &settings =
      operation.follow(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
  auto mode = settings.get<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE,
                                                 CUDNN_TYPE_POINTWISE_MODE);
  std::vector<CudnnDescriptor::Name> roles = {
      CUDNN_ATTR_OPERATION_POINTWISE_XDESC};
  for (auto role : {CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                    CUDNN_ATTR_OPERATION_POINTWISE_TDESC})
    if (operation.has(role))
      roles.push_back(role);
  std::vector<Sizes> sizes =
      addNode(operation, roles, CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
  const Sizes &output = sizes.back();
  for (const Sizes &input : sizes)
    requireBroadcast(input, output);

  if (mode == CUDNN_POINTWISE_GEN_INDEX) {
    Sizes counted(output.size(), 1);
    int64_t axis = settings.get(CUDNN_ATTR_POINTWISE_AXIS);
    counted.at(axis) = output[axis];
    nodes.back().compute = [=](std::span<const Values *const>) {
      std::vector<int64_t> indices = listSources(counted, output);
      return Values(indices.begin(), indices.end());
    };
    return;
  }
  nodes.back().compute =
      [=, formula = getFormula(mode)](std::span<const Values *const> inputs) {
        std::array<Values, 3> operands;
        for (size_t i = 0; i < inputs.size(); ++i) {
          if (sizes[i] == output)
            operands[i] = *inputs[i];
          else
            for (int64_t source : listSources(sizes[i], output))
              operands[i].push_back((*inputs[i])[source]);
        }
        auto &[x, b, t] = operands;
        for (size_t i = 0; i < x.size(); ++i)
          x[i] = formula(x[i], b.empty() ? 0 : b[i], t.empty() ? 0 : t[i]);
        return std::move(x);
      };
}

void CudnnGraph::addReduction(const CudnnDescriptor &operation) {
  auto kind =
      operation.follow(CUDNN_ATTR_OPERATION_REDUCTION_DESC)
          .get<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR,
                                      CUDNN_TYPE_REDUCTION_OPERATOR_TYPE);
  bool sums = kind == CUDNN_REDUCE_TENSOR_ADD;
  require(sums || kind == CUDNN_REDUCE_TENSOR_MAX,
          "the stand-in lacks reduction {}", fmt::underlying(kind));
  std::vector<Sizes> sizes =
      addNode(operation, {CUDNN_ATTR_OPERATION_REDUCTION_XDESC},
              CUDNN_ATTR_OPERATION_REDUCTION_YDESC);
  requireBroadcast(sizes[1], sizes[0]);
  nodes.back().compute = [=](std::span<const Values *const> inputs) {
    Values result(multiplyAll(sizes[1]), sums ? 0 : -INFINITY);
    const float *next = inputs[0]->data();
    for (int64_t target : listSources(sizes[1], sizes[0])) {
      result[target] =
          sums ? result[target] + *next : std::max(result[target], *next);
      ++next;
    }
    return result;
  };
}

void CudnnGraph::bind(const CudnnDescriptor &pack, int device,
                      const Workspace &workspace) {
  Sizes ids = pack.getAll(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  auto pointers = pack.getAll<const void *>(
      CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR);
  std::map<std::string, const Edge *> stored;
  for (auto &[id, edge] : edges) {
    if (edge.isVirtual)
      continue;
    size_t place = std::ranges::find(ids, id) - ids.begin();
    std::string name = fmt::format("tensor {}", id);
    require(place < ids.size() && place < pointers.size(), "{} has no address",
            name);
    if (edge.isByValue) {
      numbers[id] = {readScale(pointers[place])};
      continue;
    }
    edge.tensor = edge.tensor.at(pointers[place]);
    checkPointer(edge.tensor, name, device, edge.alignment);
    workspace.check(workspace.size, device, workspaceAlignment, {&edge.tensor});
    stored[name] = &edge;
  }
  for (const auto &[name, edge] : stored) {
    if (!edge->isResult)
      continue;
    require(!edge->tensor.overlapsItself(), "elements of {} overlap", name);
    for (const auto &[otherName, other] : stored)
      if (other != edge)
        requireDisjoint(edge->tensor, name, other->tensor, otherName);
  }
}

void CudnnGraph::run(const Operation &operation, bool roundsToTf32) const {
  std::map<int64_t, Values> values = numbers;
  for (const Node &node : nodes) {
    std::vector<const Values *> inputs;
    for (int64_t id : node.inputs) {
      // Only the convolution multiplies, and it comes first.
      if (!values.contains(id))
        values[id] = loadTensor(operation, edges.at(id).tensor,
                                roundsToTf32 && &node == &nodes.front());
      inputs.push_back(&values[id]);
    }
    Values &result = values[node.output] = node.compute(inputs);
    const Edge &edge = edges.at(node.output);
    if (edge.tensor.type != ElementType::F32)
      for (float &value : result)
        value = edge.tensor.type == ElementType::F16
                    ? decodeF16(encodeF16(value))
                    : decodeBf16(encodeBf16(value));
    if (!edge.isVirtual)
      storeTensor(operation, edge.tensor, result);
  }
}

} // namespace suffuse::standin
