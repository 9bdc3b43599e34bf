//===- OneDnn.cpp - Matmul and convolution through oneDNN -----------------===//

#include "lib/Runtime/Cpu/OneDnn.h"

#include "lib/Runtime/Device.h"
#include "lib/Support/Fail.h"

#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_debug.h>

#include <map>

namespace suffuse::runtime {

using Description = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
constexpr auto f32 = dnnl::memory::data_type::f32;

/// Leaves the team to oneDNN for `action`, and turns its exceptions into ours.
static auto callOneDnn(Team &team, auto action) {
  team.yieldToOpenMp();
  try {
    return action();
  } catch (const dnnl::error &error) {
    fail("oneDNN {}: {}", error.what(), dnnl_status2str(error.status));
  }
}

namespace {
/// All calls say what they need of it before it is allocated.
class Workspace {
public:
  void reserve(size_t bytes) { size = std::max(size, bytes); }
  void allocate() {
    if (!memory)
      memory = allocateHostMemory(size);
  }
  void release() { memory.reset(); }
  std::byte *get() const { return memory.get(); }

private:
  Allocation memory;
  size_t size = 0;
};

/// Weights in the order that some primitive wants.
struct PackedWeights {
  Description plain, packed;
  PreparedMemory memory;
};
} // namespace

struct OneDnn::Shared {
  /// Calls that read the same prepared weights, as the two halves of a Heun
  /// step do, keep one packed copy between them.
  PreparedMemory &findPacked(const fb::BufferT &buffer,
                             const Description &plain,
                             const Description &packed) {
    std::tuple place(buffer.space, buffer.index, buffer.offset);
    for (auto [entry, end] = prepared.equal_range(place); entry != end; ++entry)
      if (entry->second.plain == plain && entry->second.packed == packed)
        return entry->second.memory;
    PackedWeights weights{plain, packed,
                          PreparedMemory(values, packed.get_size())};
    return prepared.emplace(place, std::move(weights))->second.memory;
  }

  Team &team;
  PreparedValues &values;
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
  Workspace scratchpad;
  /// For weights that are packed anew in every run.
  Workspace passingWeights;
  std::multimap<std::tuple<fb::Space, int64_t, int64_t>, PackedWeights>
      prepared;
};

class OneDnn::PrimitiveCall final : public LibraryCall {
public:
  /// `plain` describes `weightsBuffer` as the program stores it.
  PrimitiveCall(Shared &shared, const dnnl::primitive_desc &choice,
                const fb::BufferT &weightsBuffer, const Description &plain,
                bool isPrepared)
      : shared(shared), primitive(choice), plainWeights(makeHandle(plain)) {
    for (int role : {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS,
                     DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD}) {
      Description argument = choice.query_md(dnnl::query::exec_arg_md, role);
      if (!argument.is_zero())
        arguments[role] = makeHandle(argument);
    }
    shared.scratchpad.reserve(choice.scratchpad_desc().get_size());

    Description packed = choice.weights_desc(0);
    if (packed == plain)
      return;
    reorder = dnnl::reorder(plainWeights, arguments[DNNL_ARG_WEIGHTS]);
    if (isPrepared)
      packedWeights = &shared.findPacked(weightsBuffer, plain, packed);
    else
      shared.passingWeights.reserve(packed.get_size());
  }

  void pack(Addresses inputs) override {
    if (!packedWeights)
      return;
    packedWeights->claim();
    packInto(packedWeights->get(), inputs[1]);
    packedWeights->share();
  }

  void run(Addresses inputs, Addresses outputs) override {
    void *weights = packedWeights ? packedWeights->get() : inputs[1];
    if (reorder && !packedWeights)
      packInto(weights = shared.passingWeights.get(), inputs[1]);
    callOneDnn(shared.team, [&] {
      bind(DNNL_ARG_SRC, inputs[0]);
      bind(DNNL_ARG_WEIGHTS, weights);
      if (inputs.size() > 2)
        bind(DNNL_ARG_BIAS, inputs[2]);
      bind(DNNL_ARG_DST, outputs[0]);
      bind(DNNL_ARG_SCRATCHPAD, shared.scratchpad.get());
      primitive.execute(shared.stream, arguments);
      shared.stream.wait();
    });
  }

private:
  dnnl::memory makeHandle(const Description &description) const {
    return {description, shared.engine, DNNL_MEMORY_NONE};
  }

  void packInto(void *target, void *source) {
    callOneDnn(shared.team, [&] {
      plainWeights.set_data_handle(source);
      bind(DNNL_ARG_WEIGHTS, target);
      reorder.execute(shared.stream, plainWeights, arguments[DNNL_ARG_WEIGHTS]);
      shared.stream.wait();
    });
  }

  /// Not every primitive has a bias or a scratchpad.
  void bind(int role, const void *address) {
    if (auto argument = arguments.find(role); argument != arguments.end())
      argument->second.set_data_handle(const_cast<void *>(address));
  }

  Shared &shared;
  dnnl::primitive primitive;
  dnnl::memory plainWeights;
  std::unordered_map<int, dnnl::memory> arguments;
  /// Not set where the primitive reads the weights as they are.
  dnnl::reorder reorder;
  /// Nor is this, unless they are prepared.
  PreparedMemory *packedWeights = nullptr;
};

OneDnn::OneDnn(Team &team, PreparedValues &values)
    : shared(callOneDnn(
          team, [&] { return std::make_unique<Shared>(team, values); })) {}

OneDnn::~OneDnn() = default;

void OneDnn::acquire() {
  shared->scratchpad.allocate();
  shared->passingWeights.allocate();
}

void OneDnn::release(Release what) {
  shared->scratchpad.release();
  shared->passingWeights.release();
  if (what == Release::Everything)
    for (auto &[place, weights] : shared->prepared)
      weights.memory.release();
}

/// Has oneDNN choose how it runs a `Primitive` on `problem`.
template <typename Primitive>
static typename Primitive::primitive_desc choose(const dnnl::engine &engine,
                                                 const auto &...problem) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  // Whatever the environment asks for, f32 is not computed as bf16.
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
#if DNNL_VERSION_MAJOR >= 3
  return typename Primitive::primitive_desc(engine, problem..., attributes);
#else
  return {typename Primitive::desc(problem...), attributes, engine};
#endif
}

/// By tag, since the stride of a dimension of size 1 may be anything, and an
/// unusual one would send oneDNN to its reference code.
static Description describeMatrices(const fb::BufferT &buffer) {
  bool isSwapped = buffer.shape[2] > 1 && buffer.strides[2] != 1;
  return {buffer.shape, f32, isSwapped ? Tag::acb : Tag::abc};
}

static Description describeChannelsLast(const fb::BufferT &buffer) {
  constexpr std::array tags = {Tag::nwc, Tag::nhwc, Tag::ndhwc};
  return {buffer.shape, f32, tags[buffer.shape.size() - 3]};
}

std::unique_ptr<LibraryCall> OneDnn::makeCall(const Matmul &matmul) {
  return callOneDnn(shared->team, [&] {
    Description rhs = describeMatrices(*matmul.rhs.front());
    // Packing pays only if it is done once.
    Description wanted =
        matmul.isRhsPrepared
            ? Description(matmul.rhs.front()->shape, f32, Tag::any)
            : rhs;
    auto choice =
        choose<dnnl::matmul>(shared->engine, describeMatrices(*matmul.lhs),
                             wanted, describeMatrices(*matmul.results.front()));
    return std::make_unique<PrimitiveCall>(*shared, choice, *matmul.rhs.front(),
                                           rhs, matmul.isRhsPrepared);
  });
}

std::unique_ptr<LibraryCall> OneDnn::makeCall(const Conv &conv) {
  return callOneDnn(shared->team, [&] {
    // oneDNN gives groups a dimension of their own, and counts dilation from 0.
    std::vector<int64_t> filter = conv.filter->shape, gaps = conv.dilations;
    if (int64_t groups = conv.input->shape[1] / filter[1]; groups > 1) {
      filter[0] /= groups;
      filter.insert(filter.begin(), groups);
    }
    for (int64_t &gap : gaps)
      --gap;

    auto choice = choose<dnnl::convolution_forward>(
        shared->engine, dnnl::prop_kind::forward_inference,
        dnnl::algorithm::convolution_direct, describeChannelsLast(*conv.input),
        Description(filter, f32, Tag::any),
        conv.bias ? Description(conv.bias->shape, f32, Tag::a) : Description(),
        describeChannelsLast(*conv.result), conv.strides, gaps, conv.padLow,
        conv.padHigh);

    return std::make_unique<PrimitiveCall>(
        *shared, choice, *conv.filter,
        Description(filter, f32, getRowMajorStrides(filter)),
        conv.isFilterPrepared);
  });
}

} // namespace suffuse::runtime
