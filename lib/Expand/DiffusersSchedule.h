//===- DiffusersSchedule.h - The times and noise levels of diffusers ------===//

#ifndef SUFFUSE_LIB_EXPAND_DIFFUSERSSCHEDULE_H
#define SUFFUSE_LIB_EXPAND_DIFFUSERSSCHEDULE_H

#include "lib/Expand/Table.h"

namespace suffuse {

/// Works on the scalars of a table. An index counts steps from 0.
class DiffusersSchedule {
public:
  DiffusersSchedule(Attribute scheduler, TableBuilder &table);

  /// What the model is given as the time.
  Term getTimestep(Term index);
  /// The noise level, which is also defined after the last step.
  Term getSigma(Term index);
  /// The deviation of the latents before the first step.
  Term getInitialSigma();
  /// The share of the signal in the variance, at a whole timestep.
  Term getSignal(Term timestep);

  const sampler::DiffusersConfig config;

private:
  Term getSpacedTimestep(Term index);
  Term getFlowSigma(Term index);
  Term getSigmaOfStep(Term index);
  Term getLevel(Term timestep);
  Term findTimestep(Term sigma);
  Term lookUp(ArrayRef<double> values, Term index);

  TableBuilder &table;
  /// For each training timestep.
  SmallVector<double> signals, levels;
};

/// Has a call fail if `op` cannot give the number of steps that it asks for.
void checkDiffusersSteps(graph::GraphBuilder &b, sampler::TimestepsOp op);

} // namespace suffuse

#endif // SUFFUSE_LIB_EXPAND_DIFFUSERSSCHEDULE_H
