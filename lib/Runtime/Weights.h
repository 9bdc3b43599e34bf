//===- Weights.h - Finds a program's weights in a checkpoint --------------===//

#ifndef SUFFUSE_LIB_RUNTIME_WEIGHTS_H
#define SUFFUSE_LIB_RUNTIME_WEIGHTS_H

#include "lib/Runtime/Formats/Safetensors.h"

namespace suffuse::runtime {

/// One tensor for each of `Bundle.weights`, of the right shape and of a type
/// that converts. A failure names every weight that is missing or unfit.
std::vector<TensorView> findWeights(const fb::BundleT &bundle,
                                    const Checkpoint &checkpoint);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_WEIGHTS_H
