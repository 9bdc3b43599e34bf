//===- CudnnTest.cpp - Graphs of operations, and their contracts ----------===//

#include "test/cuda-stand-in/Tests/Support.h"

#include <cudnn.h>

#include <numeric>

using namespace suffuse::standin;

namespace {

using Ints = std::vector<int64_t>;

int64_t multiplyAll(const Ints &sizes) {
  return std::reduce(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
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

Ints unflatten(int64_t index, const Ints &sizes) {
  Ints position(sizes.size());
  for (size_t dim = sizes.size(); dim-- > 0; index /= sizes[dim])
    position[dim] = index % sizes[dim];
  return position;
}

struct Descriptor {
  explicit Descriptor(cudnnBackendDescriptorType_t kind) {
    EXPECT_OK(cudnnBackendCreateDescriptor(kind, &handle));
  }

  template <typename T>
  Descriptor &set(cudnnBackendAttributeName_t name,
                  cudnnBackendAttributeType_t type,
                  const std::vector<T> &values) {
    EXPECT_OK(
        cudnnBackendSetAttribute(handle, name, type, values.size(),
                                 static_cast<const void *>(values.data())));
    return *this;
  }
  Descriptor &set(cudnnBackendAttributeName_t name, const Ints &values) {
    return set(name, CUDNN_TYPE_INT64, values);
  }
  Descriptor &refer(cudnnBackendAttributeName_t name, void *other) {
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::vector{other});
  }
  void *finalise() const {
    EXPECT_OK(cudnnBackendFinalize(handle));
    return handle;
  }

  void *handle = nullptr;
};

enum Engine : uint8_t { Unrepeatable, Greedy, TensorCore, Plain, EngineCount };

struct Conv {
  Ints input = {1, 1, 1, 1}, filter = {1, 1, 1, 1}, output = {1, 1, 1, 1};
  Ints before = {0, 0}, after = before, strides = {1, 1}, dilations = {1, 1};
  bool isChannelsLast = false;
  Engine engine = Plain;
  size_t workspaceBytes = 4096;
  Floats x = countFrom(-100, multiplyAll(input)),
         w = countFrom(-20, multiplyAll(filter));

  void *describe(int64_t id, const Ints &sizes) const {
    return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE,
             std::vector{CUDNN_DATA_FLOAT})
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, sizes)
        .set(CUDNN_ATTR_TENSOR_STRIDES, getStrides(sizes, isChannelsLast))
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {id})
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {16})
        .finalise();
  }

  void *makeGraph() const {
    void *window =
        Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
            .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
                 std::vector{CUDNN_CROSS_CORRELATION})
            .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, before)
            .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, after)
            .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, strides)
            .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, dilations)
            .finalise();
    void *operation =
        Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
            .refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                   describe(1, input))
            .refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                   describe(2, filter))
            .refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                   describe(3, output))
            .refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, window)
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                 CUDNN_TYPE_FLOAT, Floats{1})
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
                 CUDNN_TYPE_FLOAT, Floats{0})
            .finalise();
    return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
        .refer(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation)
        .finalise();
  }

  Floats run(Gpu &gpu) const {
    cudnnHandle_t handle = nullptr;
    EXPECT_OK(cudnnCreate(&handle));
    EXPECT_OK(cudnnSetStream(handle, gpu.stream));
    void *ranking =
        Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
            .refer(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, makeGraph())
            .finalise();
    std::array<void *, EngineCount> configurations;
    for (void *&each : configurations)
      each = Descriptor(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).handle;
    EXPECT_OK(cudnnBackendGetAttribute(
        ranking, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
        EngineCount, nullptr, static_cast<void *>(configurations.data())));
    void *plan = Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                     .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE,
                          std::vector{handle})
                     .refer(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG,
                            configurations[engine])
                     .finalise();
    CUdeviceptr y = gpu.allocate(4 * multiplyAll(output));
    void *pack =
        Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
            .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, {3, 1, 2})
            .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
                 std::vector{y, gpu.upload(x), gpu.upload(w)})
            .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR,
                 std::vector{gpu.allocate(workspaceBytes)})
            .finalise();
    EXPECT_OK(cudnnBackendExecute(handle, plan, pack));
    return gpu.download(y, multiplyAll(output));
  }

  Floats computeReference() const {
    auto locate = [&](const Ints &position, const Ints &sizes) {
      return std::inner_product(position.begin(), position.end(),
                                getStrides(sizes, isChannelsLast).begin(),
                                int64_t{0});
    };
    int64_t groups = input[1] / filter[1];
    Floats y(multiplyAll(output));
    for (int index = 0; index < y.size(); ++index) {
      Ints to = unflatten(index, output);
      for (int term = 0; term < w.size() / filter[0]; ++term) {
        Ints tap = unflatten(term, filter), from = to;
        tap[0] = to[1];
        from[1] = to[1] / (output[1] / groups) * filter[1] + tap[1];
        bool isInside = true;
        for (size_t dim = 2; dim < to.size(); ++dim) {
          from[dim] = to[dim] * strides[dim - 2] - before[dim - 2] +
                      tap[dim] * dilations[dim - 2];
          isInside &= from[dim] >= 0 && from[dim] < input[dim];
        }
        if (isInside)
          y[locate(to, output)] +=
              x[locate(from, input)] * w[locate(tap, filter)];
      }
    }
    return y;
  }
};

TEST(Cudnn, ConvolvesInTwoAndThreeDimensions) {
  Gpu gpu;
  for (bool isChannelsLast : {false, true}) {
    Conv flat{{2, 4, 9, 8}, {6, 2, 3, 2}, {2, 6, 5, 9}, {1, 2},
              {1, 1},       {2, 1},       {1, 2},       isChannelsLast};
    EXPECT_EQ(flat.run(gpu), flat.computeReference());
    Conv solid{{1, 2, 4, 5, 3}, {17, 2, 2, 3, 1}, {1, 17, 5, 2, 3},
               {2, 0, 0},       {0, 0, 0},        {1, 2, 1},
               {1, 1, 1},       isChannelsLast};
    EXPECT_EQ(solid.run(gpu), solid.computeReference());
  }
}

TEST(Cudnn, TensorCoresRoundToTf32) {
  Gpu gpu;
  EXPECT_EQ((Conv{.x = {4097}, .w = {1}}.run(gpu)), Floats{4097});
  EXPECT_EQ((Conv{.engine = TensorCore, .x = {4097}, .w = {1}}.run(gpu)),
            Floats{4096});
}

TEST(CudnnFault, BrokenContracts) {
  for (const auto &[pattern, conv] : std::map<std::string, Conv>{
           {"described as 1x1x2x1, but is 1x1x1x1", {.output = {1, 1, 2, 1}}},
           {"make no groups", {.filter = {1, 2, 1, 1}}},
           {"padding must not be negative", {.before = {-1, 0}}},
           {"out of bounds: 4096 bytes",
            {.engine = TensorCore, .workspaceBytes = 16}},
           {"tensor 1: out of bounds",
            {.input = {2, 1, 1, 1}, .output = {2, 1, 1, 1}, .x = {1}}},
           {"would not repeat", {.engine = Unrepeatable}}})
    expectFault(pattern, [&](Gpu &gpu) { conv.run(gpu); });
}

} // namespace
