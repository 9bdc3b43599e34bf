//===- Terms.h - What the processes of a job must agree on ----------------===//

#ifndef SUFFUSE_LIB_RUNTIME_TERMS_H
#define SUFFUSE_LIB_RUNTIME_TERMS_H

#include "lib/Runtime/Formats/Tensor.h"
#include "suffuse/Runtime.h"

namespace suffuse::runtime {

using Terms = decltype(Meeting::terms);

/// Sixteen hexadecimal digits.
std::string hashBytes(std::span<const std::byte> bytes);

/// Looks only at the start of each weight, since a rank reads no more of a
/// checkpoint than it needs. That tells apart two checkpoints, and two models
/// that were initialised at random.
Terms listWeightTerms(const fb::BundleT &bundle,
                      std::span<const TensorView> weights);

Terms listCallTerms(const fb::BundleT &bundle,
                    std::span<const InputTensor> inputs,
                    std::span<const OutputTensor> outputs,
                    const CallOptions &options);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_TERMS_H
