//===- CpuFilterGrad.h - The kernel for the gradient of a filter ----------===//

#ifndef SUFFUSE_LIB_EMIT_CPU_CPUFILTERGRAD_H
#define SUFFUSE_LIB_EMIT_CPU_CPUFILTERGRAD_H

#include "dialects/Plan/Plan.h"

namespace suffuse {

/// Fills the entry block of the kernel's function, and sets its tasks.
void emitCpuFilterGrad(plan::FilterGradOp op, Block &body, unsigned vectorBits);

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_CPU_CPUFILTERGRAD_H
