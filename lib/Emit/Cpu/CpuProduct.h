//===- CpuProduct.h - A kernel around a matmul or a convolution -----------===//

#ifndef SUFFUSE_LIB_EMIT_CPU_CPUPRODUCT_H
#define SUFFUSE_LIB_EMIT_CPU_CPUPRODUCT_H

#include "dialects/Plan/Plan.h"

namespace suffuse {

/// Fills the entry block of the function of `op`'s kernel, and sets its tasks.
void emitCpuProduct(plan::MultiplyOp op, Block &body, unsigned vectorBits);

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_CPU_CPUPRODUCT_H
