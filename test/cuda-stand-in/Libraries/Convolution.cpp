//===- Convolution.cpp - Convolution in two and three dimensions ----------===//

#include "test/cuda-stand-in/Libraries/Convolution.h"
#include "test/cuda-stand-in/Core/Fault.h"
#include "test/cuda-stand-in/Core/MatrixProduct.h"

#include <fmt/ranges.h>

#include <array>
#include <numeric>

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

Tensor putChannelsLast(const Tensor &tensor) {
  std::vector<int> order(tensor.sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return tensor.permute(order);
}

std::vector<int64_t> Convolution::getOutputSizes(const Tensor &input,
                                                 const Tensor &filter) const {
  size_t rank = padding.size() + 2;
  require(input.sizes.size() == rank && filter.sizes.size() == rank,
          "a {}-D convolution takes tensors of {} dimensions", padding.size(),
          rank);
  require(input.sizes[1] == filter.sizes[1] * groupCount &&
              filter.sizes[0] % groupCount == 0,
          "the channels of an input of {} and a filter of {} disagree with {} "
          "groups",
          fmt::join(input.sizes, "x"), fmt::join(filter.sizes, "x"),
          groupCount);
  std::vector<int64_t> sizes = {input.sizes[0], filter.sizes[0]};
  for (size_t dim = 0; dim < padding.size(); ++dim) {
    int64_t room = input.sizes[dim + 2] + 2 * padding[dim] -
                   ((filter.sizes[dim + 2] - 1) * dilations[dim] + 1);
    require(room >= 0, "the filter is larger than the padded input");
    sizes.push_back(room / strides[dim] + 1);
  }
  return sizes;
}

void Convolution::run(const Operation &operation, const Tensor &input,
                      const Tensor &filter, const Tensor &output, float alpha,
                      float beta) const {
  Axes axes;
  for (size_t dim = 0; dim < padding.size(); ++dim)
    axes[dim] = {input.sizes[dim + 2],  output.sizes[dim + 2],
                 filter.sizes[dim + 2], padding[dim],
                 strides[dim],          dilations[dim]};
  int64_t inputChannels = filter.sizes[1],
          outputChannels = filter.sizes[0] / groupCount;
  int64_t depth = filter.getElementCount() / filter.sizes[0];
  int64_t positions = output.getElementCount() / output.sizes[1];

  std::vector<float> values =
      loadTensor(operation, putChannelsLast(input), roundsToTf32);
  std::vector<float> weights =
      loadTensor(operation, putChannelsLast(filter), roundsToTf32);
  std::vector<float> result(output.getElementCount());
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
        if (flipsFilter)
          std::ranges::reverse(sources);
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
                      output.sizes[1]);
    }
  }
  blend(operation, result, alpha, putChannelsLast(output), beta);
  storeTensor(operation, putChannelsLast(output), result);
}

} // namespace suffuse::standin
