//===- DiffusersSchedule.h - The times and noise levels of diffusers ------===//

#ifndef SUFFUSE_LIB_EXPAND_SAMPLING_DIFFUSERSSCHEDULE_H
#define SUFFUSE_LIB_EXPAND_SAMPLING_DIFFUSERSSCHEDULE_H

#include "lib/Expand/Sampling/Table.h"

namespace suffuse {

/// Works on the scalars of a table. An index counts steps from 0.
class DiffusersSchedule {
public:
  DiffusersSchedule(Attribute scheduler, TableBuilder &table);

  /// What the model is given as the time.
  Quantity getTimestep(Quantity index);
  /// The noise level, which is also defined after the last step.
  Quantity getSigma(Quantity index);
  /// The deviation of the latents before the first step.
  Quantity getInitialSigma();
  /// The share of the signal in the variance, at a whole timestep.
  Quantity getSignal(Quantity timestep);

  const sampler::DiffusersConfig config;

private:
  Quantity getSpacedTimestep(Quantity index);
  Quantity getFlowSigma(Quantity index);
  Quantity getSigmaOfStep(Quantity index);
  Quantity getLevel(Quantity timestep);
  Quantity findTimestep(Quantity sigma);
  Quantity lookUp(ArrayRef<double> values, Quantity index);

  TableBuilder &table;
  /// For each training timestep.
  SmallVector<double> signals, levels;
};

/// Has a call fail if `op` cannot give the number of steps that it asks for.
void checkDiffusersSteps(graph::GraphBuilder &b, sampler::TimestepsOp op);

/// With some shifts, diffusers' first sigma misses 1 by up to this.
constexpr double firstSigmaTolerance = 5e-7;
/// The sigma at `index` of a flow, where such a first one is 1. The flow step
/// has a case for 1, and no bound near it.
Quantity startAtOne(Quantity sigma, Quantity index);

} // namespace suffuse

#endif // SUFFUSE_LIB_EXPAND_SAMPLING_DIFFUSERSSCHEDULE_H
