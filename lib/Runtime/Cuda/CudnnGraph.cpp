//===- CudnnGraph.cpp - Descriptors of cuDNN's graph API ------------------===//

#include "lib/Runtime/Cuda/CudnnGraph.h"

#include "lib/Support/Fail.h"

#include <algorithm>

namespace suffuse::runtime {

using Descriptor = CudnnGraph::Descriptor;

/// No engine asks for more.
constexpr int64_t maxAlignment = 16;

constexpr std::array unsuitableNotes = {
    CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
    CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION, CUDNN_NUMERICAL_NOTE_FFT,
    CUDNN_NUMERICAL_NOTE_WINOGRAD};

cudnnDataType_t getCudnnType(fb::DType dtype) {
  return dtype == fb::DType::F32    ? CUDNN_DATA_FLOAT
         : dtype == fb::DType::BF16 ? CUDNN_DATA_BFLOAT16
                                    : CUDNN_DATA_HALF;
}

static std::vector<void *> getHandles(std::span<const Descriptor> descriptors) {
  std::vector<void *> handles(descriptors.size());
  std::ranges::transform(descriptors, handles.begin(), &Descriptor::get);
  return handles;
}

CudnnGraph::Attribute::Attribute(cudnnBackendAttributeName_t name,
                                 const Descriptor &value)
    : Attribute(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, value.get()) {
  references = {value};
}

Descriptor CudnnGraph::create(cudnnBackendDescriptorType_t type) const {
  cudnnBackendDescriptor_t made = nullptr;
  gpu.callFor(request.subject, api.cudnnBackendCreateDescriptor, type, &made);
  return {made, api.cudnnBackendDestroyDescriptor.address};
}

Descriptor CudnnGraph::make(cudnnBackendDescriptorType_t type,
                            const std::vector<Attribute> &attributes) const {
  struct Holder {
    std::vector<Descriptor> references;
    Descriptor own;
  };
  auto holder = std::make_shared<Holder>(Holder{.own = create(type)});
  for (const Attribute &each : attributes) {
    gpu.callFor(request.subject, api.cudnnBackendSetAttribute,
                holder->own.get(), each.name, each.type, each.count,
                each.bytes.data());
    std::ranges::copy(each.references, std::back_inserter(holder->references));
  }
  gpu.callFor(request.subject, api.cudnnBackendFinalize, holder->own.get());
  return {holder, holder->own.get()};
}

int64_t CudnnGraph::read(const Descriptor &descriptor,
                         cudnnBackendAttributeName_t name,
                         cudnnBackendAttributeType_t type, int64_t room,
                         void *values) const {
  int64_t count = 0;
  gpu.callFor(request.subject, api.cudnnBackendGetAttribute, descriptor.get(),
              name, type, room, &count, values);
  return count;
}

Descriptor CudnnGraph::addTensor(cudnnDataType_t type, const Integers &shape,
                                 const Integers &strides, int64_t alignment,
                                 std::vector<Attribute> attributes) {
  attributes.insert(attributes.end(),
                    {{CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type},
                     {CUDNN_ATTR_TENSOR_DIMENSIONS, shape},
                     {CUDNN_ATTR_TENSOR_STRIDES, strides},
                     {CUDNN_ATTR_TENSOR_UNIQUE_ID, Integers{++tensorCount}},
                     {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Integers{alignment}}});
  return make(CUDNN_BACKEND_TENSOR_DESCRIPTOR, attributes);
}

Descriptor CudnnGraph::addOperand(size_t number, const fb::BufferT &buffer,
                                  const Integers &shape,
                                  const Integers &strides) {
  Descriptor tensor = addTensor(getCudnnType(buffer.dtype), shape, strides,
                                std::min(getAlignment(buffer), maxAlignment));
  operandNumbers[tensorCount] = number;
  return tensor;
}

Descriptor CudnnGraph::addVirtual(cudnnDataType_t type, const Integers &shape,
                                  const Integers &strides) {
  return addTensor(
      type, shape, strides, maxAlignment,
      {{CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, uint8_t{1}}});
}

Descriptor CudnnGraph::addScratch(const Integers &shape) {
  Descriptor tensor = addTensor(CUDNN_DATA_FLOAT, shape,
                                getRowMajorStrides(shape), maxAlignment);
  scratchOffsets[tensorCount] = scratchBytes;
  scratchBytes += padToAlignment(countElements(shape) * sizeof(float));
  return tensor;
}

Descriptor CudnnGraph::addNumber(float value) {
  Integers ones(4, 1);
  Descriptor tensor = addTensor(
      CUDNN_DATA_FLOAT, ones, ones, maxAlignment,
      {{CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, uint8_t{1}}});
  numbers[tensorCount] = value;
  return tensor;
}

void CudnnGraph::addOperation(cudnnBackendDescriptorType_t type,
                              const std::vector<Attribute> &attributes) {
  operations.push_back(make(type, attributes));
}

void CudnnGraph::addPointwise(cudnnPointwiseMode_t mode,
                              const std::vector<Descriptor> &operands,
                              const Descriptor &result,
                              std::vector<Attribute> settings) {
  settings.emplace_back(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE,
                        mode);
  settings.emplace_back(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE,
                        mode == CUDNN_POINTWISE_CMP_GE ? CUDNN_DATA_BOOLEAN
                                                       : CUDNN_DATA_FLOAT);
  std::vector<Attribute> attributes = {
      {CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
       make(CUDNN_BACKEND_POINTWISE_DESCRIPTOR, settings)},
      {CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result}};
  constexpr std::array roles = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  for (size_t i = 0; i < operands.size(); ++i)
    attributes.emplace_back(roles[i], operands[i]);
  addOperation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, attributes);
}

std::vector<Descriptor>
CudnnGraph::rankEngines(const Descriptor &graph,
                        cudnnBackendHeurMode_t mode) const {
  Descriptor ranking =
      make(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
           {{CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph},
            {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode}});
  auto readResults = [&](std::vector<void *> handles) {
    return read(ranking, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(handles),
                static_cast<void *>(handles.data()));
  };
  std::vector<Descriptor> configurations(readResults({}));
  for (Descriptor &configuration : configurations)
    configuration = create(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  if (!configurations.empty())
    configurations.resize(readResults(getHandles(configurations)));
  return configurations;
}

std::optional<Algorithm> CudnnGraph::build(const Descriptor &configuration,
                                           bool mayUseTensorCores,
                                           bool mayVary) const {
  Descriptor engine = create(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  read(configuration, CUDNN_ATTR_ENGINECFG_ENGINE,
       CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
       static_cast<void *>(getHandles({&engine, 1}).data()));
  // A later cuDNN may have more kinds of notes than these headers.
  std::vector<int> notes(4 * CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  notes.resize(read(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                    CUDNN_TYPE_NUMERICAL_NOTE, std::ssize(notes),
                    notes.data()));
  for (int note : notes)
    if (std::ranges::count(unsuitableNotes, note) ||
        (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && !mayUseTensorCores) ||
        (note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC && !mayVary))
      return std::nullopt;

  Descriptor plan =
      make(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
           {{CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle},
            {CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration}});
  int64_t index = 0, workspaceBytes = 0;
  read(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &index);
  read(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
       &workspaceBytes);
  bool usesTensorCores =
      std::ranges::count(notes, CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  return Algorithm{fmt::format("cuDNN's engine {}{}", index,
                               usesTensorCores ? ", on tensor cores" : ""),
                   scratchBytes + workspaceBytes,
                   [graph = *this, plan](const Algorithm::Operands &at) {
                     graph.execute(plan, at);
                   }};
}

std::vector<Algorithm> CudnnGraph::listAlgorithms(bool mayUseTensorCores,
                                                  bool mayVary) const {
  Attribute all(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                getHandles(operations));
  Descriptor graph = make(
      CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
      {all, {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle}});
  std::vector<Algorithm> algorithms;
  std::string firstProblem;
  auto attempt = [&](const auto &step) {
    try {
      step();
    } catch (const Error &error) {
      firstProblem = firstProblem.empty() ? error.what() : firstProblem;
    }
  };
  // The ranking is a heuristic, and may leave out what would work.
  for (auto mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    std::vector<Descriptor> configurations;
    if (algorithms.empty())
      attempt([&] { configurations = rankEngines(graph, mode); });
    for (const Descriptor &configuration : configurations) {
      if (algorithms.size() == request.count)
        break;
      attempt([&] {
        std::optional<Algorithm> built =
            build(configuration, mayUseTensorCores, mayVary);
        if (built && built->workspaceBytes <= request.maxWorkspaceBytes)
          algorithms.push_back(std::move(*built));
      });
    }
  }
  if (algorithms.empty())
    fail("cuDNN {} has no engine for {} within {} bytes of workspace{}{}",
         api.cudnnGetVersion.address(), request.subject,
         request.maxWorkspaceBytes, firstProblem.empty() ? "" : ": ",
         firstProblem);
  return algorithms;
}

void CudnnGraph::execute(const Descriptor &plan,
                         const Algorithm::Operands &at) const {
  Integers ids;
  std::vector<const void *> addresses;
  for (auto [id, number] : operandNumbers) {
    ids.push_back(id);
    addresses.push_back(number < at.inputs.size()
                            ? at.inputs[number]
                            : at.outputs[number - at.inputs.size()]);
  }
  for (auto [id, offset] : scratchOffsets) {
    ids.push_back(id);
    addresses.push_back(at.workspace + offset);
  }
  for (const auto &[id, value] : numbers) {
    ids.push_back(id);
    addresses.push_back(&value);
  }
  Descriptor pack = make(
      CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
      {{CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids},
       {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses},
       {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR,
        at.workspace + scratchBytes}});
  gpu.callFor(request.subject, api.cudnnBackendExecute, handle, plan.get(),
              pack.get());
}

} // namespace suffuse::runtime
