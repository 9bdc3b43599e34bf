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
  Axes axes;
  int64_t positions = output[0];
  for (size_t dim = 0; dim < strides.size(); ++dim) {
    axes[dim] = {input[dim + 2],     output[dim + 2], filter[dim + 2],
                 paddingBefore[dim], strides[dim],    dilations[dim]};
    positions *= output[dim + 2];
  }
  int64_t inputChannels = filter[1], groupCount = input[1] / inputChannels,
          outputChannels = filter[0] / groupCount;
  int64_t depth = std::ssize(weights) / filter[0];

  std::vector<float> result(positions * output[1]);
  std::vector<float> patches(positionsPerProduct * depth);
  std::vector<int64_t> sources;
  for (int64_t group = 0; group < groupCount; ++group) {
    PackedMatrix packed(&weights[group * outputChannels * depth], depth,
                        outputChannels);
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

} // namespace suffuse::standin
