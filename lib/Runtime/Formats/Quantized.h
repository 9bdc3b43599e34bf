//===- Quantized.h - Between floats and scaled 8-bit numbers --------------===//

#ifndef SUFFUSE_LIB_RUNTIME_FORMATS_QUANTIZED_H
#define SUFFUSE_LIB_RUNTIME_FORMATS_QUANTIZED_H

#include "lib/Runtime/Formats/Tensor.h"

namespace suffuse::runtime {

/// What the elements of a row-major tensor are multiplied by: each factor
/// serves `run` of them, and after the last comes the first again.
struct Scales {
  std::vector<float> factors = {1};
  int64_t run = INT64_MAX;
};

/// Floats, or 8-bit numbers.
struct ScaledView : TensorView {
  Scales scales;
};

/// The `count` scales, of `run` elements each, that take the largest magnitude
/// of their channel to the largest of `dtype`.
Scales findScales(const ScaledView &source, fb::DType dtype, int64_t count,
                  int64_t run);

/// The nearest numbers of `dtype`, which are to be multiplied by `scales`.
/// Throws if one is too large.
void convertScaled(const ScaledView &source, fb::DType dtype,
                   const Scales &scales, std::byte *target);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_FORMATS_QUANTIZED_H
