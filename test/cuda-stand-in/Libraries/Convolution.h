//===- Convolution.h - Convolution in two and three dimensions ------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_LIBRARIES_CONVOLUTION_H
#define SUFFUSE_TEST_CUDA_STAND_IN_LIBRARIES_CONVOLUTION_H

#include "test/cuda-stand-in/Core/Tensor.h"

namespace suffuse::standin {

/// Tensors are [batch, channel, space...], and filters [output channel, input
/// channel of the group, space...], whatever their order in memory.
struct Convolution {
  std::vector<int> padding, strides, dilations;
  int groupCount = 1;
  /// True convolution, as opposed to cross-correlation.
  bool flipsFilter = false;
  bool roundsToTf32 = true;

  /// Faults unless the input and the filter fit together.
  std::vector<int64_t> getOutputSizes(const Tensor &input,
                                      const Tensor &filter) const;
  /// `output = alpha * (input * filter) + beta * output`
  void run(const Operation &operation, const Tensor &input,
           const Tensor &filter, const Tensor &output, float alpha,
           float beta) const;
};

/// The same elements as [batch, space..., channel].
Tensor putChannelsLast(const Tensor &tensor);

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_LIBRARIES_CONVOLUTION_H
