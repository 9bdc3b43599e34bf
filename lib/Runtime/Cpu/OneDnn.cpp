//===- OneDnn.cpp - Matmul and convolution through oneDNN -----------------===//
//
// oneDNN 2.6, which Debian 12 has, gives wrong results or crashes for some
// transposed left matrices, and for some windows that hold nothing but padding.
// So it gets a copy of such an input, in rows or with its padding.
//
//===----------------------------------------------------------------------===//

#include "lib/Runtime/Cpu/OneDnn.h"

#include "lib/Runtime/Device.h"
#include "lib/Support/Fail.h"

#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_debug.h>

#include <cstring>
#include <map>
#include <optional>

namespace suffuse::runtime {

using Description = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
using DataType = dnnl::memory::data_type;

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

/// Where the first input goes in the copy that the primitive reads.
struct InputCopy {
  Description source, target;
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
  Workspace copiedInput;
  std::multimap<std::tuple<fb::Space, int64_t, int64_t>, PackedWeights>
      prepared;
};

class OneDnn::PrimitiveCall final : public LibraryCall {
public:
  /// `plain` describes `weightsBuffer` as the program stores it.
  PrimitiveCall(Shared &shared, const dnnl::primitive_desc &choice,
                const fb::BufferT &weightsBuffer, const Description &plain,
                bool isPrepared, const std::optional<InputCopy> &copy)
      : shared(shared), primitive(choice), plainWeights(makeHandle(plain)) {
    for (int role : {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS,
                     DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD}) {
      Description argument = choice.query_md(dnnl::query::exec_arg_md, role);
      if (!argument.is_zero())
        arguments[role] = makeHandle(argument);
    }
    shared.scratchpad.reserve(choice.scratchpad_desc().get_size());
    if (copy) {
      dnnl::memory from = makeHandle(copy->source),
                   to = makeHandle(copy->target);
      copier = {from, to, dnnl::reorder(from, to)};
      shared.copiedInput.reserve(choice.src_desc(0).get_size());
    }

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
      bind(DNNL_ARG_SRC, copier ? copyInput(*copier, inputs[0]) : inputs[0]);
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
  struct Copier {
    dnnl::memory source, target;
    dnnl::reorder reorder;
  };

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

  void *copyInput(Copier &copy, void *input) {
    std::byte *start = shared.copiedInput.get();
    size_t bytes = arguments[DNNL_ARG_SRC].get_desc().get_size();
    if (bytes > copy.source.get_desc().get_size())
      std::memset(start, 0, bytes);
    copy.source.set_data_handle(input);
    copy.target.set_data_handle(start);
    copy.reorder.execute(shared.stream, copy.source, copy.target);
    return start;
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
  std::optional<Copier> copier;
};

OneDnn::OneDnn(Team &team, PreparedValues &values)
    : shared(callOneDnn(
          team, [&] { return std::make_unique<Shared>(team, values); })) {}

OneDnn::~OneDnn() = default;

void OneDnn::acquire() {
  shared->scratchpad.allocate();
  shared->passingWeights.allocate();
  shared->copiedInput.allocate();
}

void OneDnn::release(Release what) {
  shared->scratchpad.release();
  shared->passingWeights.release();
  shared->copiedInput.release();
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

static DataType getType(const fb::BufferT &buffer) {
  if (buffer.dtype == fb::DType::F32)
    return DataType::f32;
  // Each level has the bits of those below it.
  auto least = static_cast<unsigned>(dnnl::cpu_isa::avx512_core);
  if ((static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & least) != least)
    fail("the bundle was compiled for AMX, and its products of bf16 need at "
         "least AVX-512, which this processor lacks or ONEDNN_MAX_CPU_ISA "
         "rules out; compile it for a target such as cpu:x86-64-v3");
  return DataType::bf16;
}

/// `buffer` may be null.
static Description describeBias(const fb::BufferT *buffer, size_t rank) {
  if (!buffer)
    return {};
  std::vector<int64_t> shape(rank, 1);
  shape.back() = buffer->shape.front();
  return {shape, getType(*buffer), getRowMajorStrides(shape)};
}

/// By tag, since the stride of a dimension of size 1 may be anything, and an
/// unusual one would send oneDNN to its reference code.
static Description describeMatrices(const fb::BufferT &buffer) {
  bool isSwapped = buffer.shape[2] > 1 && buffer.strides[2] != 1;
  return {buffer.shape, getType(buffer), isSwapped ? Tag::acb : Tag::abc};
}

static Description describeChannelsLast(const std::vector<int64_t> &shape,
                                        DataType type) {
  constexpr std::array tags = {Tag::nwc, Tag::nhwc, Tag::ndhwc};
  return {shape, type, tags[shape.size() - 3]};
}

std::unique_ptr<LibraryCall> OneDnn::makeCall(const Matmul &matmul) {
  return callOneDnn(shared->team, [&] {
    Description lhs = describeMatrices(*matmul.lhs),
                inRows(matmul.lhs->shape, getType(*matmul.lhs), Tag::abc);
    std::optional<InputCopy> copy;
    if (lhs != inRows)
      copy = {lhs, inRows};
    // Matrices are the bulk of a large model, so they get no packed copy.
    Description rhs = describeMatrices(*matmul.rhs.front());
    auto choice = choose<dnnl::matmul>(
        shared->engine, inRows, rhs,
        describeBias(matmul.biases.empty() ? nullptr : matmul.biases.front(),
                     3),
        describeMatrices(*matmul.results.front()));
    return std::make_unique<PrimitiveCall>(*shared, choice, *matmul.rhs.front(),
                                           rhs, /*isPrepared=*/false, copy);
  });
}

static bool mayHaveEmptyWindow(const Conv &conv) {
  for (size_t i = 0; i < conv.strides.size(); ++i) {
    int64_t reach = (conv.filter->shape[i + 2] - 1) * conv.dilations[i];
    if (std::max(conv.padLow[i], conv.padHigh[i]) > reach ||
        std::min(conv.dilations[i], reach) > conv.input->shape[i + 2])
      return true;
  }
  return false;
}

/// Moves the padding of `conv` into `shape`, which is its input's.
static InputCopy takePadding(Conv &conv, std::vector<int64_t> &shape) {
  std::vector<int64_t> start(shape.size());
  for (size_t i = 0; i < conv.strides.size(); ++i) {
    int64_t high = std::max<int64_t>(conv.padHigh[i], 0);
    conv.padHigh[i] -= high;
    start[i + 2] = std::exchange(conv.padLow[i], 0);
    shape[i + 2] += start[i + 2] + high;
  }
  DataType type = getType(*conv.input);
  return {describeChannelsLast(conv.input->shape, type),
          describeChannelsLast(shape, type)
              .submemory_desc(conv.input->shape, start)};
}

std::unique_ptr<LibraryCall> OneDnn::makeCall(Conv conv) {
  return callOneDnn(shared->team, [&] {
    // oneDNN gives groups a dimension of their own, and counts dilation from 0.
    std::vector<int64_t> input = conv.input->shape, filter = conv.filter->shape,
                         gaps = conv.dilations;
    if (int64_t groups = input[1] / filter[1]; groups > 1) {
      filter[0] /= groups;
      filter.insert(filter.begin(), groups);
    }
    for (int64_t &gap : gaps)
      --gap;
    std::optional<InputCopy> copy;
    if (mayHaveEmptyWindow(conv))
      copy = takePadding(conv, input);

    DataType type = getType(*conv.input);
    auto choice = choose<dnnl::convolution_forward>(
        shared->engine, dnnl::prop_kind::forward_inference,
        dnnl::algorithm::convolution_direct, describeChannelsLast(input, type),
        Description(filter, type, Tag::any), describeBias(conv.bias, 1),
        describeChannelsLast(conv.result->shape, getType(*conv.result)),
        conv.strides, gaps, conv.padLow, conv.padHigh);

    return std::make_unique<PrimitiveCall>(
        *shared, choice, *conv.filter,
        Description(filter, type, getRowMajorStrides(filter)),
        conv.isFilterPrepared, copy);
  });
}

} // namespace suffuse::runtime
