//===- Agreements.h - What the processes of a job must agree on -----------===//

#ifndef SUFFUSE_LIB_RUNTIME_JOB_AGREEMENTS_H
#define SUFFUSE_LIB_RUNTIME_JOB_AGREEMENTS_H

#include "lib/Runtime/Parts.h"

namespace suffuse::runtime {

using Agreements = decltype(Barrier::agreements);

/// Sixteen hexadecimal digits.
std::string hashBytes(std::span<const std::byte> bytes);

/// The part of an input or a weight that `rank` holds, in boxes of which every
/// rank holds all or nothing. None if no two ranks hold the same element.
std::vector<Piece> findSharedBoxes(const fb::PortT &port, const Mesh &mesh,
                                   int64_t rank);

/// Of an input or a weight, as `role` says, that is in host memory and not the
/// root's alone. A whole tensor is covered whole, since ranks that each took
/// their part of another checkpoint would mix two models.
Agreements listTensorAgreements(std::string_view role, const fb::PortT &port,
                                const InputTensor &input, const Part &part,
                                std::span<const Piece> sharedBoxes);

Agreements listCallAgreements(const fb::BundleT &bundle,
                              std::span<const InputTensor> inputs,
                              std::span<const OutputTensor> outputs,
                              const CallOptions &options);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_JOB_AGREEMENTS_H
