//===- Cudnn.cpp - The functions of cuDNN's graph API ---------------------===//

#include "test/cuda-stand-in/Core/Machine.h"
#include "test/cuda-stand-in/Core/Stream.h"
#include "test/cuda-stand-in/Libraries/CudnnGraph.h"

using namespace suffuse::standin;

namespace {

struct Session {
  std::shared_ptr<Context> context;
  cudaStream_t stream = nullptr;
};

struct Engine {
  std::vector<cudnnBackendNumericalNote_t> notes;
  int64_t workspaceBytes = 0;

  bool has(cudnnBackendNumericalNote_t note) const {
    return std::ranges::count(notes, note) > 0;
  }
};

/// By global index. The two that a careless caller would take come first.
enum EngineIndex : uint8_t { Unrepeatable, Greedy, TensorCore, Plain };

const Engine &getEngine(const CudnnDescriptor &engine) {
  static const auto &engines =
      *new std::vector<Engine>{{{CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}},
                               {{}, int64_t{1} << 40},
                               {{CUDNN_NUMERICAL_NOTE_TENSOR_CORE}, 4096},
                               {}};
  return engines.at(engine.get(CUDNN_ATTR_ENGINE_GLOBAL_INDEX));
}

const CudnnDescriptor &getPlannedEngine(const CudnnDescriptor &plan) {
  return plan.follow(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)
      .follow(CUDNN_ATTR_ENGINECFG_ENGINE);
}

Handles<cudnnHandle_t, Session> sessions("cuDNN handle");
Handles<cudnnBackendDescriptor_t, CudnnDescriptor> descriptors("descriptor");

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

std::shared_ptr<CudnnDescriptor> getFinalised(cudnnBackendDescriptor_t handle) {
  std::shared_ptr<CudnnDescriptor> descriptor = descriptors.get(handle);
  require(descriptor->isFinalised, "the descriptor is not finalised");
  return descriptor;
}

size_t getValueBytes(cudnnBackendAttributeType_t type) {
  switch (type) {
  case CUDNN_TYPE_BOOLEAN:
    return 1;
  case CUDNN_TYPE_INT64:
  case CUDNN_TYPE_DOUBLE:
  case CUDNN_TYPE_VOID_PTR:
  case CUDNN_TYPE_HANDLE:
  case CUDNN_TYPE_BACKEND_DESCRIPTOR:
    return 8;
  default:
    return 4;
  }
}

/// Attention's kernels move 16 bytes at a time along the depth.
bool suitsAttention(const CudnnGraph::Edge &edge) {
  const Tensor &tensor = edge.tensor;
  // The gradient keeps sums in f32, which it writes itself.
  if (edge.isVirtual || edge.isByValue ||
      (tensor.type == ElementType::F32 &&
       (edge.isResult || tensor.sizes.back() == 1)))
    return true;
  return tensor.type != ElementType::F32 && edge.alignment >= 16 &&
         std::ranges::all_of(tensor.strides, [](int64_t stride) {
           return stride == 1 || stride % 8 == 0;
         });
}

std::vector<int64_t> listEngines(const CudnnGraph &graph) {
  for (const auto &[id, edge] : graph.getEdges())
    if (graph.isConvolution() ? edge.tensor.getElementCount() > INT32_MAX
                              : !suitsAttention(edge))
      return {};
  if (graph.isConvolution())
    return {Unrepeatable, Greedy, TensorCore, Plain};
  return {TensorCore};
}

CudnnDescriptor::Attribute refer(CudnnDescriptor::Reference descriptor) {
  return {CUDNN_TYPE_BACKEND_DESCRIPTOR, {}, {std::move(descriptor)}};
}

/// A finalised configuration for each engine, best first.
std::vector<CudnnDescriptor> rankEngines(const CudnnDescriptor &ranking) {
  const CudnnDescriptor &graph =
      ranking.follow(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  std::vector<CudnnDescriptor> configurations;
  for (int64_t index : listEngines(CudnnGraph(graph))) {
    auto engine = std::make_shared<CudnnDescriptor>(CudnnDescriptor{
        CUDNN_BACKEND_ENGINE_DESCRIPTOR,
        {{CUDNN_ATTR_ENGINE_OPERATION_GRAPH,
          ranking.attributes.at(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)},
         {CUDNN_ATTR_ENGINE_GLOBAL_INDEX,
          {CUDNN_TYPE_INT64,
           {reinterpret_cast<const char *>(&index), sizeof index}}}},
        true});
    configurations.push_back({CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                              {{CUDNN_ATTR_ENGINECFG_ENGINE, refer(engine)}},
                              true});
  }
  return configurations;
}

/// Where cudnnBackendGetAttribute puts its values. With no room it only counts.
struct Answer {
  cudnnBackendAttributeType_t type;
  int64_t room;
  int64_t *count;
  void *values;

  template <typename T>
  void give(cudnnBackendAttributeType_t expected,
            const std::vector<T> &all) const {
    require(type == expected, "the attribute has type {}",
            fmt::underlying(expected));
    int64_t given = std::min<int64_t>(room, all.size());
    for (int64_t i = 0; i < given; ++i) {
      if constexpr (std::is_same_v<T, CudnnDescriptor>) {
        CudnnDescriptor &target =
            *descriptors.get(static_cast<void **>(values)[i]);
        require(target.kind == all[i].kind,
                "the descriptor to fill is of another kind");
        target = all[i];
      } else {
        static_cast<T *>(values)[i] = all[i];
      }
    }
    if (count)
      *count = room == 0 ? all.size() : given;
  }
};

} // namespace

size_t cudnnGetVersion() {
  int version = Machine::get().settings.cudnnVersion;
  return version ? version : CUDNN_VERSION;
}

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

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind,
                                           cudnnBackendDescriptor_t *handle) {
  return enterCudnn(__func__, [&] {
    deref(handle) = descriptors.add(
        std::make_shared<CudnnDescriptor>(CudnnDescriptor{kind}));
  });
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t handle) {
  return enterCudnn(__func__, [&] { descriptors.remove(handle); });
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type,
                                       int64_t count, const void *values) {
  return enterCudnn(__func__, [&] {
    CudnnDescriptor &descriptor = *descriptors.get(handle);
    require(!descriptor.isFinalised, "the descriptor is finalised already");
    require(count > 0 && values, "the attribute has no value");
    CudnnDescriptor::Attribute attribute{
        type, {static_cast<const char *>(values), count * getValueBytes(type)}};
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR)
      for (void *other : std::span(static_cast<void *const *>(values), count))
        attribute.references.push_back(getFinalised(other));
    descriptor.attributes[name] = std::move(attribute);
  });
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
  return enterCudnn(__func__, [&] {
    CudnnDescriptor &descriptor = *descriptors.get(handle);
    descriptor.isFinalised = true;
    if (descriptor.kind == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      require(!CudnnGraph(descriptor).getEdges().empty(), "the graph is empty");
    if (descriptor.kind != CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
      return;
    // A plan loads its kernels.
    requireNoCaptureForbidsCall();
    getSession(descriptor.get<cudnnHandle_t>(CUDNN_ATTR_EXECUTION_PLAN_HANDLE,
                                             CUDNN_TYPE_HANDLE));
  });
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type,
                                       int64_t room, int64_t *count,
                                       void *values) {
  return enterCudnn(__func__, [&] {
    const CudnnDescriptor &descriptor = *getFinalised(handle);
    Answer answer{type, room, count, values};
    switch (name) {
    case CUDNN_ATTR_ENGINEHEUR_RESULTS:
      return answer.give(CUDNN_TYPE_BACKEND_DESCRIPTOR,
                         rankEngines(descriptor));
    case CUDNN_ATTR_ENGINECFG_ENGINE:
      return answer.give(CUDNN_TYPE_BACKEND_DESCRIPTOR,
                         std::vector{descriptor.follow(name)});
    case CUDNN_ATTR_ENGINE_GLOBAL_INDEX:
      return answer.give(CUDNN_TYPE_INT64, descriptor.getAll(name));
    case CUDNN_ATTR_ENGINE_NUMERICAL_NOTE:
      return answer.give(CUDNN_TYPE_NUMERICAL_NOTE,
                         getEngine(descriptor).notes);
    case CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE:
      return answer.give(
          CUDNN_TYPE_INT64,
          std::vector{getEngine(getPlannedEngine(descriptor)).workspaceBytes});
    default:
      fail(CUDA_ERROR_NOT_SUPPORTED, "the stand-in lacks attribute {}",
           fmt::underlying(name));
    }
  });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle,
                                  cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t packHandle) {
  return enterCudnn(__func__, [&] {
    const Session &session = getSession(handle);
    const CudnnDescriptor &chosen = getPlannedEngine(*getFinalised(plan));
    const CudnnDescriptor &pack = *getFinalised(packHandle);
    const Engine &engine = getEngine(chosen);
    require(!engine.has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC),
            "the engine's results would not repeat");
    Workspace workspace{pack.get<uint64_t>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE,
                                           CUDNN_TYPE_VOID_PTR),
                        static_cast<uint64_t>(engine.workspaceBytes)};
    CudnnGraph graph(chosen.follow(CUDNN_ATTR_ENGINE_OPERATION_GRAPH));
    graph.bind(pack, session.context->device, workspace);
    getCurrentContextStream(session.stream)
        ->enqueue(
            graph.isConvolution() ? "cuDNN convolution" : "cuDNN attention",
            [=, roundsToTf32 = engine.has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE)](
                Operation &operation) {
              ++Machine::get().counters.libraryCalls[operation.work->name];
              workspace.clobber(operation);
              graph.run(operation, roundsToTf32);
            });
  });
}
