//===- Scatter.h - The kernel of a scatter, on either target --------------===//

#ifndef SUFFUSE_LIB_EMIT_SCATTER_H
#define SUFFUSE_LIB_EMIT_SCATTER_H

#include "dialects/Plan/Plan.h"

namespace suffuse {

/// Each fills the entry block of the kernel's function, and sets its tasks.
void emitCpuScatter(plan::ScatterOp op, Block &body, unsigned vectorBits);
void emitCudaScatter(plan::ScatterOp op, Block &body);

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_SCATTER_H
