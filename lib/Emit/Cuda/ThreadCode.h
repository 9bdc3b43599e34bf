//===- ThreadCode.h - Idioms of code for one GPU thread -------------------===//

#ifndef SUFFUSE_LIB_EMIT_CUDA_THREADCODE_H
#define SUFFUSE_LIB_EMIT_CUDA_THREADCODE_H

#include "dialects/Plan/Plan.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace suffuse {

/// Maps each element of a vector, or else the scalar.
Value mapElements(ImplicitLocOpBuilder &b, Value value,
                  function_ref<Value(Value)> map);

/// Left alone, LLVM and ptxas take registers for dozens of turns.
void forbidUnrolling(scf::ForOp loop);

/// Of an f32, by one instruction that flushes subnormals.
Value approximateExp2(ImplicitLocOpBuilder &b, Value x);

/// Gives the f32 exponentials and divisions that are marked `afn` to the GPU's
/// approximate instructions.
void useApproximations(Operation *function);

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_CUDA_THREADCODE_H
