//===- Sampler.h - Schedulers, solvers and the sampling loop --------------===//

#ifndef SUFFUSE_DIALECTS_SAMPLER_SAMPLER_H
#define SUFFUSE_DIALECTS_SAMPLER_SAMPLER_H

#include "dialects/Graph/Graph.h"
#include "dialects/Sampler/DiffusersConfig.h"

#include <bit>
#include <cmath>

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

/// One number for all channels, or a list with one for each.
struct PerChannel {
  PerChannel() = default;
  PerChannel(double value) : values{value} {}
  bool operator==(const PerChannel &) const = default;

  // NOLINTNEXTLINE(readability-identifier-naming): LLVM looks for this name.
  friend llvm::hash_code hash_value(const PerChannel &reals) {
    return llvm::hash_combine_range(reals.values);
  }

  SmallVector<Real, 1> values;
  bool isList = false;
};

/// The length of the scheduler's `sigma_data`, if that is a list.
std::optional<int64_t> countChannels(Attribute scheduler);

/// The default number of steps. Unknown for a function's argument, until that
/// function is inlined.
std::optional<int64_t> countSteps(Value times);

bool isFlowMatching(Attribute scheduler);
bool isOwnSolver(Attribute scheduler);

/// The times of diffusers mean something only to their own scheduler.
LogicalResult verifyTimes(Operation *op, Attribute scheduler, Value times);
LogicalResult verifyTimeOfEachSample(Operation *op, Type time, Value latents);
/// These two accept an operand that is absent.
LogicalResult verifySeeds(Operation *op, Value seeds, Value samples);
LogicalResult verifyWindow(Operation *op, Value window);

/// Raises a noise level in [`low`, `high`] by the factor 1 + `gamma`.
struct Churn {
  double gamma, low, high, noise;
  /// Whether the level is the scheduler's sigma, and not the time.
  bool isInSigma;
  /// Whether the noise makes up the rise in the level's square, or the time's.
  bool addsVarianceOfLevel;
  /// The user's own functions, which may be null.
  FlatSymbolRefAttr level, levelInverse, diffusion;
};

/// The parts that a solver's step is made of.
struct Solver {
  static Solver get(Attribute attr);

  std::optional<Churn> churn;
  /// The fraction of the step at which the model is called again.
  std::optional<double> secondCall;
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
