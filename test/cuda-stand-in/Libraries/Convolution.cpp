//===- Convolution.cpp - Convolution in two and three dimensions ----------===//

#include "test/cuda-stand-in/Libraries/Convolution.h"
#include "test/cuda-stand-in/Core/Fault.h"
#include "test/cuda-stand-in/Core/MatrixProduct.h"

#include <fmt/ranges.h>

#include <array>

namespace suffuse::standin {
namespace {

/// How many output positions share one matrix product.
constexpr int64_t positionsPerProduct = 64;

/// One spatial dimension. A 2-D convolution has a trivial third.
struct Axis {
  int64_t input = 1, output = 1, taps = 1;
  int64_t padding = 0, stride = 1, dilation = 1;
};
using Axes = std::array<Axis, 3>;

/// For each tap at one output position, counted across the batch, the input
/// position that it reads, or -1 in the padding.
void findSources(const Axes &axes, int64_t position,
                 std::vector<int64_t> &sources) {
  std::array<int64_t, 3> first;
  for (size_t dim = 3; dim-- > 0; position /= axes[dim].output)
    first[dim] =
        position % axes[dim].output * axes[dim].stride - axes[dim].padding;
  auto step = [&](int64_t outer, size_t dim, int64_t tap) {
    int64_t index = first[dim] + tap * axes[dim].dilation;
    return outer < 0 || index < 0 || index >= axes[dim].input
               ? -1
               : outer * axes[dim].input + index;
  };
  sources.clear();
  for (int64_t z = 0; z < axes[0].taps; ++z)
    for (int64_t y = 0; y < axes[1].taps; ++y)
      for (int64_t x = 0; x < axes[2].taps; ++x)
        sources.push_back(step(step(step(position, 0, z), 1, y), 2, x));
}

Axes describeAxes(const Convolution &window, const Convolution::Sizes &input,
                  const Convolution::Sizes &filter) {
  Convolution::Sizes output = window.getOutputSizes(input, filter);
  Axes axes;
  for (size_t dim = 0; dim < window.strides.size(); ++dim)
    axes[dim] = {input[dim + 2],      output[dim + 2],
                 filter[dim + 2],     window.paddingBefore[dim],
                 window.strides[dim], window.dilations[dim]};
  return axes;
}

} // namespace

Convolution::Sizes Convolution::getOutputSizes(const Sizes &input,
                                               const Sizes &filter) const {
  size_t rank = strides.size() + 2;
  require(input.size() == rank && filter.size() == rank,
          "a {}-D convolution takes tensors of {} dimensions", strides.size(),
          rank);
  require(input[1] % filter[1] == 0 && filter[0] % (input[1] / filter[1]) == 0,
          "the channels of an input of {} and a filter of {} make no groups",
          fmt::join(input, "x"), fmt::join(filter, "x"));
  Sizes sizes = {input[0], filter[0]};
  for (size_t dim = 0; dim < strides.size(); ++dim) {
    require(paddingBefore[dim] >= 0 && paddingAfter[dim] >= 0,
            "padding must not be negative");
    int64_t room = paddingBefore[dim] + input[dim + 2] + paddingAfter[dim] -
                   ((filter[dim + 2] - 1) * dilations[dim] + 1);
    require(room >= 0, "the filter is larger than the padded input");
    sizes.push_back(room / strides[dim] + 1);
  }
  return sizes;
}

std::vector<float> Convolution::run(const Sizes &input,
                                    std::span<const float> values,
                                    const Sizes &filter,
                                    std::span<const float> weights) const {
  Sizes output = getOutputSizes(input, filter);
  Axes axes = describeAxes(*this, input, filter);
  int64_t positions =
      output[0] * axes[0].output * axes[1].output * axes[2].output;
  int64_t inputChannels = filter[1], groupCount = input[1] / inputChannels,
          outputChannels = filter[0] / groupCount;
  int64_t depth = std::ssize(weights) / filter[0];

  std::vector<float> result(positions * output[1]);
  std::vector<float> patches(positionsPerProduct * depth);
  std::vector<int64_t> sources;
  for (int64_t group = 0; group < groupCount; ++group) {
    PackedMatrix packed(&weights[group * outputChannels * depth], depth,
                        outputChannels, chooseCut(depth, {input, filter}));
    for (int64_t first = 0; first < positions; first += positionsPerProduct) {
      int64_t count = std::min(positionsPerProduct, positions - first);
      float *next = patches.data();
      for (int64_t position = first; position < first + count; ++position) {
        findSources(axes, position, sources);
        for (int64_t source : sources)
          next =
              source < 0
                  ? std::fill_n(next, inputChannels, 0.0f)
                  : std::copy_n(
                        &values[(source * groupCount + group) * inputChannels],
                        inputChannels, next);
      }
      packed.multiply(patches.data(), count,
                      &result[(first * groupCount + group) * outputChannels],
                      output[1]);
    }
  }
  return result;
}

std::vector<float> Convolution::findFilterGradient(
    const Sizes &input, std::span<const float> values, const Sizes &filter,
    std::span<const float> cotangents) const {
  Axes axes = describeAxes(*this, input, filter);
  int64_t outputs = filter[0], inputs = filter[1];
  int64_t outputsOfGroup = outputs / (input[1] / inputs);
  std::vector<float> result(outputs * inputs * axes[0].taps * axes[1].taps *
                            axes[2].taps);
  std::vector<int64_t> sources;
  int64_t positions = std::ssize(cotangents) / outputs;
  int64_t start = chooseCut(positions, {input, filter});
  for (int64_t term = start; term < start + positions; ++term) {
    int64_t position = term % positions;
    findSources(axes, position, sources);
    float *sums = result.data();
    for (int64_t output = 0; output < outputs; ++output) {
      float cotangent = cotangents[position * outputs + output];
      for (int64_t source : sources) {
        int64_t first = source * input[1] + output / outputsOfGroup * inputs;
        for (int64_t i = 0; source >= 0 && i < inputs; ++i)
          sums[i] += cotangent * values[first + i];
        sums += inputs;
      }
    }
  }
  return result;
}

} // namespace suffuse::standin
