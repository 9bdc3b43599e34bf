//===- TabulatedSchedule.h - Finds a call's run among those that are held -===//

#ifndef SUFFUSE_LIB_EXPAND_SAMPLING_TABULATEDSCHEDULE_H
#define SUFFUSE_LIB_EXPAND_SAMPLING_TABULATEDSCHEDULE_H

#include "lib/Expand/Sampling/Table.h"

namespace suffuse {

/// The coefficients of each row of `table`, whose times are tabulated, in a
/// loop that starts at `firstStep`.
SmallVector<Quantity> readTabulatedRow(TableBuilder &table, Quantity firstStep);

/// The deviation of the first latents, as a tensor of one f64.
Value readInitialSigma(graph::GraphBuilder &b, sampler::TabulatedTimesOp times);

/// Has a call fail unless there is a run for its steps and its start.
void checkTabulatedLoop(graph::GraphBuilder &b, sampler::LoopOp op);

} // namespace suffuse

#endif // SUFFUSE_LIB_EXPAND_SAMPLING_TABULATEDSCHEDULE_H
