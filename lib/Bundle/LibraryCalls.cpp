//===- LibraryCalls.cpp - What each kind of library call takes ------------===//

#include "lib/Bundle/LibraryCalls.h"

#include "lib/Bundle/Require.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace suffuse {

using Buffers = std::vector<std::unique_ptr<fb::BufferT>>;

static void requireCounts(const fb::LibraryCallT &call, size_t fewestInputs,
                          size_t mostInputs, size_t mostOutputs) {
  require(call.inputs.size() >= fewestInputs &&
              call.inputs.size() <= mostInputs && !call.outputs.empty() &&
              call.outputs.size() <= mostOutputs,
          "a library call has too few or too many buffers");
}

static const fb::BufferT *find(const Buffers &buffers, size_t index) {
  return index < buffers.size() ? buffers[index].get() : nullptr;
}

static bool isPrepared(const fb::LibraryCallT &call, int64_t input) {
  return std::ranges::count(call.prepared, input) > 0;
}

static std::vector<int64_t> getParameter(const fb::LibraryCallT &call,
                                         std::string_view name) {
  for (const auto &parameter : call.parameters)
    if (parameter->name == name)
      return parameter->values;
  fail("a library call lacks its {}", name);
}

static bool hasParameter(const fb::LibraryCallT &call, std::string_view name) {
  return std::ranges::any_of(call.parameters, [&](const auto &parameter) {
    return parameter->name == name;
  });
}

static void checkType(const fb::BufferT &buffer, fb::DType type,
                      bool isForCuda) {
  require(buffer.dtype == type &&
              (type == fb::DType::F32 || type == fb::DType::BF16 ||
               (type == fb::DType::F16 && isForCuda)),
          "a library call needs buffers that are all f32, all bf16 or, on "
          "CUDA, all f16");
}

static int64_t countFlopsOfSums(const fb::BufferT &result, int64_t terms) {
  int64_t flops = 0;
  addProduct(flops, countElements(result.shape), 2 * terms);
  return flops;
}

Matmul::Matmul(const fb::LibraryCallT &call)
    : lhs(find(call.inputs, 0)), appliesGelu(hasParameter(call, "gelu")),
      allowsTf32(hasParameter(call, "tf32")) {
  size_t count = call.outputs.size();
  bool hasBiases = call.inputs.size() > 1 + count;
  size_t inputs = 1 + (hasBiases ? 2 : 1) * count;
  requireCounts(call, inputs, inputs, count);
  for (size_t i = 0; i < count; ++i) {
    rhs.push_back(find(call.inputs, 1 + i));
    results.push_back(find(call.outputs, i));
    if (hasBiases)
      biases.push_back(find(call.inputs, 1 + count + i));
  }
}

/// Whether each line along `minor` is contiguous, and apart from the next.
static bool hasLinesAlong(const fb::BufferT &matrices, int64_t minor,
                          bool mayHaveGaps) {
  int64_t major = 3 - minor;
  if (!mayHaveGaps)
    return isDense(matrices, {0, major, minor});
  return (matrices.shape[minor] == 1 || matrices.strides[minor] == 1) &&
         (matrices.shape[major] == 1 ||
          matrices.strides[major] >= matrices.shape[minor]);
}

void Matmul::check(bool isForCuda) const {
  require(isForCuda || (rhs.size() == 1 && !appliesGelu),
          "several products in one call, and GELU, need CUDA");
  for (size_t i = 0; i < rhs.size(); ++i) {
    const fb::BufferT *right = rhs[i], *result = results[i];
    if (isForCuda && lhs->dtype == fb::DType::F8_E4M3) {
      require(right->dtype == lhs->dtype && (result->dtype == fb::DType::F32 ||
                                             result->dtype == fb::DType::BF16),
              "a matmul in fp8 needs two such operands, and gives bf16 or f32");
    } else {
      checkType(*right, lhs->dtype, isForCuda);
      if (result->dtype != fb::DType::F32)
        checkType(*lhs, result->dtype, isForCuda);
    }
    for (const fb::BufferT *buffer : {lhs, right, result}) {
      require(buffer->shape.size() == 3,
              "a matmul needs buffers of three dimensions");
      require(hasLinesAlong(*buffer, 2, isForCuda) ||
                  (buffer != result && hasLinesAlong(*buffer, 1, isForCuda)),
              "a matmul's buffer has an unsupported order in memory");
    }
    require((lhs->shape[0] == right->shape[0] ||
             (isForCuda && right->shape[0] == 1)) &&
                lhs->shape[2] == right->shape[1] &&
                result->shape ==
                    std::vector{lhs->shape[0], lhs->shape[1], right->shape[2]},
            "a matmul's shapes do not agree");
    if (!biases.empty())
      require(biases[i]->dtype == result->dtype &&
                  biases[i]->shape == std::vector{right->shape[2]} &&
                  isDense(*biases[i], {0}),
              "a matmul needs one bias of its type for each column");
  }
}

int64_t Matmul::countFlops() const {
  int64_t flops = 0;
  for (const fb::BufferT *result : results)
    addProduct(flops, countFlopsOfSums(*result, lhs->shape.back()), 1);
  return flops;
}

Conv::Conv(const fb::LibraryCallT &call)
    : input(find(call.inputs, 0)), filter(find(call.inputs, 1)),
      bias(find(call.inputs, 2)), result(find(call.outputs, 0)),
      isFilterPrepared(isPrepared(call, 1)),
      allowsTf32(hasParameter(call, "tf32")),
      strides(getParameter(call, "strides")),
      dilations(getParameter(call, "dilations")),
      padLow(getParameter(call, "pad_low")),
      padHigh(getParameter(call, "pad_high")) {
  requireCounts(call, 2, 3, 1);
}

void Conv::check(bool isForCuda) const {
  size_t spatialCount = strides.size();
  require(spatialCount >= 1 && spatialCount <= 3 &&
              dilations.size() == spatialCount &&
              padLow.size() == spatialCount && padHigh.size() == spatialCount,
          "a convolution needs a window of one to three dimensions");
  checkType(*filter, input->dtype, isForCuda);
  if (isForCuda || result->dtype != fb::DType::F32)
    checkType(*result, input->dtype, isForCuda);
  for (const fb::BufferT *buffer : {input, filter, result}) {
    require(buffer->shape.size() == spatialCount + 2,
            "a convolution needs buffers that match its window");
    std::vector<int64_t> order(spatialCount + 2);
    std::iota(order.begin(), order.end(), 0);
    if (buffer != filter || isForCuda)
      std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    require(isDense(*buffer, order),
            "a convolution's buffer has an unsupported order in memory");
  }
  if (bias)
    require(bias->dtype == input->dtype &&
                bias->shape == std::vector{filter->shape[0]} &&
                isDense(*bias, {0}),
            "a convolution needs one bias of its type for each output channel");

  int64_t groups = input->shape[1] / filter->shape[1];
  require(groups * filter->shape[1] == input->shape[1] &&
              filter->shape[0] % groups == 0 &&
              result->shape[0] == input->shape[0] &&
              result->shape[1] == filter->shape[0],
          "a convolution's batch or channels do not agree");
  require(!isForCuda || std::ranges::min(padHigh) >= 0,
          "a convolution on CUDA takes no negative padding");
  for (size_t i = 0; i < spatialCount; ++i) {
    int64_t stride = strides[i];
    require(stride > 0 && isSize(stride) && dilations[i] > 0 &&
                isSize(padLow[i]) && padHigh[i] > -stride &&
                padHigh[i] <= maxSize,
            "a convolution's stride, dilation or padding is out of range");
    int64_t room = input->shape[i + 2] + padLow[i] + padHigh[i] -
                   multiplySizes(filter->shape[i + 2] - 1, dilations[i]);
    require(room > 0 && result->shape[i + 2] == (room - 1) / stride + 1,
            "a convolution's result has the wrong size");
  }
}

int64_t Conv::countFlops() const {
  return countFlopsOfSums(*result,
                          countElements(std::span(filter->shape).subspan(1)));
}

ConvFilterGrad::ConvFilterGrad(const fb::LibraryCallT &call) : Conv(call) {
  requireCounts(call, 2, 2, 1);
  result = find(call.inputs, 0);
  input = find(call.inputs, 1);
  filter = find(call.outputs, 0);
}

void ConvFilterGrad::check(bool isForCuda) const {
  require(isForCuda, "the library's gradient of a filter needs CUDA");
  Conv::check(isForCuda);
}

Attention::Attention(const fb::LibraryCallT &call)
    : Attention(call, find(call.inputs, 3), find(call.outputs, 0),
                find(call.outputs, 1)) {
  requireCounts(call, 3, 4, 2);
}

Attention::Attention(const fb::LibraryCallT &call, const fb::BufferT *mask,
                     const fb::BufferT *result, const fb::BufferT *logSumExp)
    : query(find(call.inputs, 0)), key(find(call.inputs, 1)),
      value(find(call.inputs, 2)), mask(mask), result(result),
      logSumExp(logSumExp), isCausal(hasParameter(call, "causal")) {
  std::vector<int64_t> bits = getParameter(call, "scale");
  require(bits.size() == 1 && call.fallback.has_value(),
          "attention needs one scale, and a fallback");
  scale = std::bit_cast<float>(static_cast<uint32_t>(bits.front()));
}

void Attention::check(bool isForCuda) const {
  require(isForCuda && query->dtype != fb::DType::F32,
          "the library's attention needs CUDA, and bf16 or f16");
  for (const fb::BufferT *buffer : {query, key, value, mask, result}) {
    if (!buffer)
      continue;
    checkType(*buffer, query->dtype, isForCuda);
    require(buffer->shape.size() == 4 && buffer->strides[3] == 1,
            "attention needs buffers of four dimensions, the last contiguous");
  }
  std::vector<int64_t> rows(query->shape.begin(), query->shape.end() - 1);
  auto extend = [&](int64_t columns) {
    return std::vector{rows[0], rows[1], rows[2], columns};
  };
  int64_t keyHeads = key->shape[1], keys = key->shape[2];
  require(key->shape == std::vector{rows[0], keyHeads, keys, query->shape[3]} &&
              value->shape ==
                  std::vector{rows[0], keyHeads, keys, result->shape[3]} &&
              result->shape == extend(result->shape[3]) &&
              rows[1] % keyHeads == 0,
          "attention's shapes do not agree");
  auto fits = [](int64_t own, int64_t full) { return own == 1 || own == full; };
  require(!mask || std::ranges::equal(mask->shape, extend(keys), fits),
          "attention's mask does not fit its scores");
  require(!logSumExp ||
              (logSumExp->dtype == fb::DType::F32 && logSumExp->shape == rows &&
               isDense(*logSumExp, {0, 1, 2})),
          "attention's log-sum-exp needs an f32 for each query");
}

int64_t Attention::countFlops() const {
  int64_t flops = countFlopsOfSums(*query, key->shape[2]);
  addProduct(flops, countFlopsOfSums(*result, key->shape[2]), 1);
  return flops;
}

AttentionGrad::AttentionGrad(const fb::LibraryCallT &call)
    : Attention(call, call.inputs.size() > 7 ? find(call.inputs, 5) : nullptr,
                find(call.inputs, call.inputs.size() - 2),
                find(call.inputs, call.inputs.size() - 1)),
      cotangent(find(call.inputs, 3)), statistics(find(call.inputs, 4)),
      queryGrad(find(call.outputs, 0)), keyGrad(find(call.outputs, 1)),
      valueGrad(find(call.outputs, 2)) {
  requireCounts(call, 7, 8, 3);
  require(valueGrad, "attention has three gradients");
}

void AttentionGrad::check(bool isForCuda) const {
  Attention::check(isForCuda);
  require(key->shape[1] == query->shape[1],
          "the library's gradient of attention needs keys for each head");
  for (auto [gradient, like] :
       {std::pair(cotangent, result), std::pair(queryGrad, query),
        std::pair(keyGrad, key), std::pair(valueGrad, value)})
    require(gradient->dtype == like->dtype && gradient->shape == like->shape &&
                gradient->strides[3] == 1,
            "a gradient of attention is not like its value");
}

int64_t AttentionGrad::countFlops() const {
  int64_t flops = countFlopsOfSums(*query, key->shape[2]);
  addProduct(flops, Attention::countFlops(), 2);
  return flops;
}

std::string_view getName(fb::CallKind kind) {
  return visitCallKind(kind,
                       [](auto view) { return decltype(view)::type::keyword; });
}

std::optional<fb::CallKind> findCallKind(std::string_view keyword) {
  for (fb::CallKind kind : fb::EnumValuesCallKind())
    if (keyword == getName(kind))
      return kind;
  return std::nullopt;
}

/// cuDNN's best engines for f32 copy the input and the result. 32 MiB is what
/// NVIDIA recommends for cuBLASLt on Hopper. The gradient of attention sums in
/// f32, which for padded rows takes less than all its operands.
int64_t getWorkspaceLimit(fb::CallKind kind, int64_t operandBytes) {
  if (kind == fb::CallKind::AttentionGrad)
    return operandBytes + (4 << 20);
  bool convolves =
      kind == fb::CallKind::Conv || kind == fb::CallKind::ConvFilterGrad;
  int64_t most = convolves ? 256 << 20 : 32 << 20;
  return std::clamp<int64_t>(2 * operandBytes, 64 << 10, most);
}

int64_t getWorkspaceLimit(const fb::LibraryCallT &call) {
  int64_t bytes = 0;
  for (const Buffers *buffers : {&call.inputs, &call.outputs})
    for (const auto &buffer : *buffers)
      addProduct(bytes, countElements(buffer->shape),
                 getElementSize(buffer->dtype));
  return getWorkspaceLimit(call.kind, bytes);
}

void checkLibraryCall(const fb::LibraryCallT &call, bool isForCuda) {
  for (const Buffers *buffers : {&call.inputs, &call.outputs})
    for (const auto &buffer : *buffers)
      require(countElements(buffer->shape) > 0,
              "a library call has an empty buffer");
  visitCall(call, [&](const auto &view) { view.check(isForCuda); });
}

void addParameter(fb::LibraryCallT &call, std::string name,
                  std::vector<int64_t> values) {
  call.parameters.push_back(std::make_unique<fb::ParameterT>(
      fb::ParameterT{.name = std::move(name), .values = std::move(values)}));
}

fb::LibraryCallT makeProduct(fb::CallKind kind,
                             std::unique_ptr<fb::BufferT> input,
                             std::unique_ptr<fb::BufferT> weights,
                             std::unique_ptr<fb::BufferT> bias,
                             std::unique_ptr<fb::BufferT> result,
                             bool areWeightsPrepared) {
  fb::LibraryCallT call;
  call.kind = kind;
  call.inputs.push_back(std::move(input));
  call.inputs.push_back(std::move(weights));
  if (bias)
    call.inputs.push_back(std::move(bias));
  call.outputs.push_back(std::move(result));
  if (areWeightsPrepared)
    call.prepared = {1};
  return call;
}

} // namespace suffuse
