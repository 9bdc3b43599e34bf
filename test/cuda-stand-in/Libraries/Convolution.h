//===- Convolution.h - Convolution in two and three dimensions ------------===//

#ifndef SUFFUSE_LIBRARIES_CONVOLUTION_H
#define SUFFUSE_LIBRARIES_CONVOLUTION_H

#include "test/cuda-stand-in/Core/Tensor.h"

namespace suffuse::standin {

/// Tensors are [batch, channel, space...], and filters [output channel, input
/// channel of the group, space...].
struct Convolution {
  using Sizes = std::vector<int64_t>;

  Sizes paddingBefore, paddingAfter, strides, dilations;

  /// Faults unless the input and the filter fit together.
  Sizes getOutputSizes(const Sizes &input, const Sizes &filter) const;
  /// The cross-correlation. All values are dense, with channels last.
  std::vector<float> run(const Sizes &input, std::span<const float> values,
                         const Sizes &filter,
                         std::span<const float> weights) const;
  /// The gradient of the filter, in the same form.
  std::vector<float>
  findFilterGradient(const Sizes &input, std::span<const float> values,
                     const Sizes &filter,
                     std::span<const float> cotangents) const;
};

} // namespace suffuse::standin

#endif // SUFFUSE_LIBRARIES_CONVOLUTION_H
