//===- Sampler.h - Schedulers, solvers and the sampling loop --------------===//

#ifndef SUFFUSE_DIALECTS_SAMPLER_SAMPLER_H
#define SUFFUSE_DIALECTS_SAMPLER_SAMPLER_H

#include "dialects/Graph/Graph.h"

#include <bit>

namespace suffuse::sampler {

/// A double that can be hashed, as an attribute's parameter must be.
struct Real {
  Real(double value = 0) : value(value) {}
  operator double() const { return value; }

  // NOLINTNEXTLINE(readability-identifier-naming): LLVM looks for this name.
  friend llvm::hash_code hash_value(Real real) {
    return llvm::hash_value(std::bit_cast<uint64_t>(real.value));
  }

  double value;
};

} // namespace suffuse::sampler

#include "dialects/Sampler/SamplerDialect.h.inc"
#include "dialects/Sampler/SamplerEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "dialects/Sampler/SamplerAttrs.h.inc"

#define GET_TYPEDEF_CLASSES
#include "dialects/Sampler/SamplerTypes.h.inc"

#define GET_OP_CLASSES
#include "dialects/Sampler/SamplerOps.h.inc"

#endif // SUFFUSE_DIALECTS_SAMPLER_SAMPLER_H
