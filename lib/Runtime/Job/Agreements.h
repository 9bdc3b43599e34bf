//===- Agreements.h - What the processes of a job must agree on -----------===//

#ifndef SUFFUSE_LIB_RUNTIME_JOB_AGREEMENTS_H
#define SUFFUSE_LIB_RUNTIME_JOB_AGREEMENTS_H

#include "lib/Runtime/Weights.h"

namespace suffuse::runtime {

using Agreements = decltype(Barrier::agreements);

/// Sixteen hexadecimal digits.
std::string hashBytes(std::span<const std::byte> bytes);

/// Covers all of each weight, since ranks that each had their own part of
/// another checkpoint would mix two models.
Agreements listWeightAgreements(const fb::BundleT &bundle, WeightReader &weights);

/// The part of an input that `rank` holds, in boxes of which every rank holds
/// all or nothing. None if no two ranks hold the same element.
std::vector<Piece> findSharedBoxes(const fb::PortT &port, const Mesh &mesh,
                                   int64_t rank);

/// Of an input that is not the root's alone, in host memory.
Agreements listInputAgreements(const fb::PortT &port, const InputTensor &input,
                     const Part &part, std::span<const Piece> sharedBoxes);

Agreements listCallAgreements(const fb::BundleT &bundle,
                    std::span<const InputTensor> inputs,
                    std::span<const OutputTensor> outputs,
                    const CallOptions &options);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_JOB_AGREEMENTS_H
