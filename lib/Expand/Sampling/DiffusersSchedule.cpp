//===- DiffusersSchedule.cpp - The times and noise levels of diffusers ----===//

#include "lib/Expand/Sampling/DiffusersSchedule.h"

#include <fmt/format.h>

using namespace suffuse;
using Config = sampler::DiffusersConfig;

static constexpr double karrasRho = 7;

static Quantity warp(Quantity u, double shift) {
  return shift * u / (1 + (shift - 1) * u);
}

/// As diffusers warps an array of f32, rounding for rounding.
static Quantity warpSingle(Quantity wide, const Config &config) {
  Quantity u = toSingle(wide), shift = toSingle(Quantity(config.shift));
  if (config.isDynamic)
    return toSingle(shift / toSingle(shift + toSingle(toSingle(1 / u) - 1)));
  Quantity rise = toSingle(toSingle(Quantity(config.shift - 1)) * u);
  return toSingle(toSingle(shift * u) / toSingle(1 + rise));
}

Quantity suffuse::startAtOne(Quantity sigma, Quantity index) {
  Quantity isNear = abs(sigma - 1) <= firstSigmaTolerance;
  return select(equal(index.as(sigma), 0) & isNear, 1, sigma);
}

DiffusersSchedule::DiffusersSchedule(Attribute scheduler, TableBuilder &table)
    : config(cast<sampler::DiffusersAttr>(scheduler).read()), table(table),
      signals(config.getSignals()) {
  for (double signal : signals)
    levels.push_back(std::sqrt((1 - signal) / signal));
}

Quantity DiffusersSchedule::lookUp(ArrayRef<double> values, Quantity index) {
  return {table.b, suffuse::lookUp(table.b, values, index.get())};
}

Quantity DiffusersSchedule::getSignal(Quantity timestep) {
  return lookUp(signals, timestep);
}

Quantity DiffusersSchedule::getLevel(Quantity timestep) {
  Quantity below = floor(timestep), low = lookUp(levels, below);
  return low + (timestep - below) * (lookUp(levels, below + 1) - low);
}

/// A binary search, and then interpolation between logarithms.
Quantity DiffusersSchedule::findTimestep(Quantity sigma) {
  int64_t last = config.trainSteps - 2;
  Quantity below = Quantity(0).as(sigma);
  for (auto stride = std::bit_floor<uint64_t>(last); stride > 0; stride /= 2) {
    Quantity further = below + stride;
    below = select((further <= last) & (lookUp(levels, further) <= sigma),
                   further, below);
  }
  Quantity low = lookUp(levels, below), high = lookUp(levels, below + 1);
  return below + clamp(log(sigma / low) / log(high / low), 0, 1);
}

Quantity DiffusersSchedule::getSpacedTimestep(Quantity index) {
  double all = config.trainSteps;
  // The multistep solvers space one more point, and drop the last.
  Quantity points = config.isMultistep() ? table.steps + 1 : table.steps;
  Quantity fromEnd = points - 1 - index;
  switch (config.spacing) {
  case Config::Spacing::Linspace: {
    Quantity even = linspace(0, all - 1, points, fromEnd);
    return config.kind == Config::Kind::Euler ? even : roundEven(even);
  }
  case Config::Spacing::Leading:
    return fromEnd * floor(all / points) + config.stepsOffset;
  case Config::Spacing::Trailing:
    return roundEven(all - index * (all / table.steps)) - 1;
  }
  llvm_unreachable("unknown spacing");
}

/// Rounds where diffusers does, so that its scheduler can score a rollout. It
/// keeps the sigmas that a pipeline gives in f32, and spaces its own in f64.
Quantity DiffusersSchedule::getFlowSigma(Quantity index) {
  Value given = cast<sampler::TimestepsOp>(table.source).getSigmas();
  auto getWarped = [&](Quantity at) {
    if (given)
      return warpSingle(table.import(given, at), config);
    if (config.hasEvenSigmas)
      return warpSingle(linspace(1, 1 / table.steps, table.steps, at), config);
    Quantity highest = 1, lowest = toSingle(Quantity(1.0 / config.trainSteps));
    if (config.lowestSigma) {
      lowest = *config.lowestSigma;
    } else if (!config.isDynamic) {
      // So a static shift acts twice on the ends, as in diffusers.
      highest = warpSingle(highest.as(table.steps), config);
      lowest = warpSingle(lowest.as(table.steps), config);
    }
    return warp(linspace(highest, lowest, table.steps, at), config.shift);
  };
  auto getShifted = [&](Quantity at) { return startAtOne(getWarped(at), at); };
  Quantity sigma = getShifted(index);
  if (config.shiftTerminal == 0)
    return sigma;
  auto kept = [&](Quantity x) {
    return given || config.hasEvenSigmas ? toSingle(x) : x;
  };
  Quantity covered = kept(1 - getShifted(table.steps - 1));
  Quantity scale = kept(covered / kept(1 - config.shiftTerminal));
  return select(covered > 0, kept(1 - kept(kept(1 - sigma) / scale)), sigma);
}

Quantity DiffusersSchedule::getSigmaOfStep(Quantity index) {
  Quantity steps = table.steps;
  if (config.kind == Config::Kind::FlowMatch)
    return getFlowSigma(index);
  if (config.hasFlowSigmas && config.kind == Config::Kind::UniPc) {
    // It starts just below 1, where the signal's logarithm is finite.
    constexpr double margin = 1e-6;
    Quantity sigma = warp(
        linspace(1, 1.0 / config.trainSteps, steps + 1, index), config.shift);
    return select(equal(index, 0), sigma - margin, sigma);
  }
  if (config.hasFlowSigmas)
    return warp(
        1 - linspace(1, 1.0 / config.trainSteps, steps + 1, steps - index),
        config.shift);
  if (!config.hasKarrasSigmas)
    return getLevel(getSpacedTimestep(index));

  auto getRoot = [&](std::optional<double> given, double ofTable, Quantity at) {
    if (given || config.isMultistep())
      return Quantity(std::pow(given.value_or(ofTable), 1 / karrasRho));
    return pow(getLevel(getSpacedTimestep(at.as(steps))), 1 / karrasRho);
  };
  Quantity high = getRoot(config.sigmaMax, levels.back(), 0);
  Quantity low = getRoot(config.sigmaMin, levels.front(), steps - 1);
  return pow(linspace(high, low, steps, index), karrasRho);
}

Quantity DiffusersSchedule::getSigma(Quantity index) {
  if (auto given = dyn_cast<sampler::GivenTimesOp>(table.source))
    return startAtOne(table.import(given.getValues(), index), index);
  Quantity last = 0;
  if (!config.endsAtZero)
    last = config.kind == Config::Kind::UniPc &&
                   (config.hasKarrasSigmas || config.hasFlowSigmas)
               ? getSigmaOfStep(table.steps - 1)
               : levels.front();
  return select(index >= table.steps, last, getSigmaOfStep(index));
}

Quantity DiffusersSchedule::getTimestep(Quantity index) {
  if (config.kind == Config::Kind::FlowMatch)
    return toSingle(config.trainSteps * toSingle(getSigma(index)));
  if (config.hasFlowSigmas)
    return floor(config.trainSteps * getSigma(index));
  if (!config.hasKarrasSigmas)
    return getSpacedTimestep(index);
  Quantity exact = findTimestep(getSigma(index));
  if (config.kind == Config::Kind::Euler)
    return exact;
  return config.kind == Config::Kind::DpmSolver &&
                 config.betaSchedule == Config::BetaSchedule::Cosine
             ? floor(exact)
             : roundEven(exact);
}

Quantity DiffusersSchedule::getInitialSigma() {
  if (config.kind != Config::Kind::Euler)
    return 1;
  Quantity first = getSigma(Quantity(0).as(table.step));
  return config.spacing == Config::Spacing::Leading ? sqrt(square(first) + 1)
                                                    : first;
}

void suffuse::checkDiffusersSteps(graph::GraphBuilder &b,
                                  sampler::TimestepsOp op) {
  Config config = cast<sampler::DiffusersAttr>(op.getScheduler()).read();
  if (std::optional<int64_t> most = config.getMostSteps()) {
    Quantity steps = readAtStart(b, op, std::mem_fn(&TableBuilder::steps));
    require(b, steps <= *most,
            fmt::format("cannot take {{}} steps: with num_train_timesteps {} "
                        "this scheduler has at most {}",
                        config.trainSteps, *most),
            steps);
  }
  if (config.kind != Config::Kind::Ddim && config.kind != Config::Kind::Ddpm)
    return;

  // Where there is no signal, a prediction of the noise says nothing.
  bool isLastUseless =
      config.rescalesToZeroSnr && config.target == Config::Target::Epsilon;
  Quantity first = readAtStart(b, op, [&](TableBuilder &table) {
    return DiffusersSchedule(op.getScheduler(), table).getTimestep(table.step);
  });
  int64_t end = config.trainSteps - isLastUseless;
  if (isLastUseless || config.stepsOffset > 0)
    require(b, first < end,
            fmt::format("the first timestep is {{}}, but must be below {}: {}",
                        end,
                        isLastUseless ? "rescale_betas_zero_snr leaves no "
                                        "signal there for an epsilon model"
                                      : "take fewer steps, or a lower "
                                        "steps_offset"),
            first);
}
