//===- DiffusersConfig.h - What a scheduler_config.json asks for ----------===//

#ifndef SUFFUSE_DIALECTS_SAMPLER_DIFFUSERSCONFIG_H
#define SUFFUSE_DIALECTS_SAMPLER_DIFFUSERSCONFIG_H

#include "dialects/Common.h"

namespace suffuse::sampler {

/// Whatever a class has no key for is as given here.
struct DiffusersConfig {
  enum class Kind { FlowMatch, Ddim, Ddpm, Euler, DpmSolver, UniPc };
  enum class BetaSchedule { Linear, ScaledLinear, Cosine };
  enum class Spacing { Linspace, Leading, Trailing };
  enum class Target { Epsilon, Sample, Velocity, Flow };

  static constexpr std::string_view evenSigmasAdvice =
      "even_sigmas: true if the pipeline passes sigmas from 1 to 1/steps, as "
      "Flux's and Qwen-Image's do, and false if it passes none, as Stable "
      "Diffusion 3's does";

  /// Reports the first key that is at fault or that we do not implement.
  static std::optional<DiffusersConfig>
  read(DictionaryAttr entries, function_ref<InFlightDiagnostic()> emitError);

  bool isMultistep() const {
    return kind == Kind::DpmSolver || kind == Kind::UniPc;
  }
  bool drawsNoise() const { return kind == Kind::Ddpm || eta > 0 || isSde; }
  /// Beyond this many steps, timesteps would repeat.
  std::optional<int64_t> getMostSteps() const;
  /// For each training timestep, the share of the signal in the variance.
  SmallVector<double> getSignals() const;

  Kind kind = Kind::FlowMatch;
  int64_t trainSteps = 0;

  SmallVector<double> betas;
  BetaSchedule betaSchedule = BetaSchedule::Linear;
  bool rescalesToZeroSnr = false;
  Spacing spacing = Spacing::Linspace;
  int64_t stepsOffset = 0;
  Target target = Target::Epsilon;

  bool hasKarrasSigmas = false, hasFlowSigmas = false, endsAtZero = true;
  std::optional<double> sigmaMin, sigmaMax;
  /// With `mu` worked in.
  double shift = 1;
  double shiftTerminal = 0;
  bool isDynamic = false, hasEvenSigmas = false;
  /// Where the spacing ends, before the shift. `set_shift` leaves it as it was.
  std::optional<double> lowestSigma;
  /// Whether it follows a pipeline, but does not say what sigmas that passes.
  bool lacksSpacing = false;

  std::optional<double> clipRange;
  bool endsWithFullSignal = true, hasLargeVariance = false;
  double eta = 0;

  int64_t order = 1;
  bool lowersOrderLast = false, takesEulerLast = false, isSde = false;
  /// `heun` and not `midpoint`, or `bh1` and not `bh2`.
  bool isSecondVariant = false;
  Dims uncorrectedSteps;
};

} // namespace suffuse::sampler

#endif // SUFFUSE_DIALECTS_SAMPLER_DIFFUSERSCONFIG_H
