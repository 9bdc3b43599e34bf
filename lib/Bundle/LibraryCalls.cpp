//===- LibraryCalls.cpp - What each kind of library call takes ------------===//

#include "lib/Bundle/LibraryCalls.h"

#include "lib/Bundle/Require.h"

#include <algorithm>
#include <numeric>

namespace suffuse {

using Buffers = std::vector<std::unique_ptr<fb::BufferT>>;

static void requireCounts(const fb::LibraryCallT &call, size_t fewestInputs,
                          size_t mostInputs, size_t outputs) {
  require(call.inputs.size() >= fewestInputs &&
              call.inputs.size() <= mostInputs &&
              call.outputs.size() == outputs,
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

static void checkType(const fb::BufferT &buffer, fb::DType type,
                      bool isForCuda) {
  bool isNarrow = type == fb::DType::BF16 || type == fb::DType::F16;
  require(buffer.dtype == type &&
              (type == fb::DType::F32 || (isNarrow && isForCuda)),
          "a library call needs buffers that are all f32 or, on CUDA, all "
          "bf16 or all f16");
}

static int64_t countFlopsOfSums(const fb::BufferT &result, int64_t terms) {
  int64_t flops = 0;
  addProduct(flops, countElements(result.shape), 2 * terms);
  return flops;
}

Matmul::Matmul(const fb::LibraryCallT &call)
    : lhs(find(call.inputs, 0)), rhs(find(call.inputs, 1)),
      bias(find(call.inputs, 2)), result(find(call.outputs, 0)),
      isRhsPrepared(isPrepared(call, 1)) {
  requireCounts(call, 2, 3, 1);
}

void Matmul::check(bool isForCuda) const {
  checkType(*rhs, lhs->dtype, isForCuda);
  if (result->dtype != fb::DType::F32)
    checkType(*lhs, result->dtype, isForCuda);
  for (const fb::BufferT *buffer : {lhs, rhs, result}) {
    require(buffer->shape.size() == 3,
            "a matmul needs buffers of three dimensions");
    require(isDense(*buffer, {0, 1, 2}) ||
                (buffer != result && isDense(*buffer, {0, 2, 1})),
            "a matmul's buffer has an unsupported order in memory");
  }
  require(lhs->shape[0] == rhs->shape[0] && lhs->shape[2] == rhs->shape[1] &&
              result->shape ==
                  std::vector{lhs->shape[0], lhs->shape[1], rhs->shape[2]},
          "a matmul's shapes do not agree");
  if (bias)
    require(isForCuda && bias->dtype == result->dtype &&
                bias->shape == std::vector{rhs->shape[2]} &&
                isDense(*bias, {0}),
            "a matmul's bias needs CUDA, and an element of its type for each "
            "column");
}

int64_t Matmul::countFlops() const {
  return countFlopsOfSums(*result, lhs->shape.back());
}

Conv::Conv(const fb::LibraryCallT &call)
    : input(find(call.inputs, 0)), filter(find(call.inputs, 1)),
      bias(find(call.inputs, 2)), result(find(call.outputs, 0)),
      isFilterPrepared(isPrepared(call, 1)),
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
  for (const fb::BufferT *buffer : {input, filter, result}) {
    checkType(*buffer, result->dtype, isForCuda);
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
    require(bias->dtype == result->dtype &&
                bias->shape == std::vector{filter->shape[0]} &&
                isDense(*bias, {0}),
            "a convolution needs one bias of its type for each output channel");

  int64_t groups = input->shape[1] / filter->shape[1];
  require(groups * filter->shape[1] == input->shape[1] &&
              filter->shape[0] % groups == 0 &&
              result->shape[0] == input->shape[0] &&
              result->shape[1] == filter->shape[0],
          "a convolution's batch or channels do not agree");
  require(!isForCuda || padLow == padHigh,
          "a convolution on CUDA needs equal padding on both sides");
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

std::optional<fb::CallKind> findCallKind(std::string_view keyword) {
  for (fb::CallKind kind : fb::EnumValuesCallKind())
    if (keyword == visitCallKind(kind, [](auto view) {
          return decltype(view)::type::keyword;
        }))
      return kind;
  return std::nullopt;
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
