//===- TeamReduction.h - Combines a value across a team of threads --------===//

#ifndef SUFFUSE_LIB_EMIT_CUDA_TEAMREDUCTION_H
#define SUFFUSE_LIB_EMIT_CUDA_TEAMREDUCTION_H

#include "lib/Emit/Cuda/ThreadMap.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace suffuse {

/// Members in one warp trade by shuffles, and warps through shared memory. The
/// order is fixed, with no atomics, and every member ends with the same bits.
class TeamReduction {
public:
  TeamReduction(ImplicitLocOpBuilder &b, gpu::GPUFuncOp function,
                const ThreadMap &map)
      : b(b), function(function), map(map) {}

  /// All threads of the block must get here. `value` is a scalar or a vector,
  /// with elements of 32 or 64 bits.
  Value emit(Value value, function_ref<Value(Value, Value)> combine);

private:
  Value shuffle(Value value, int64_t distance);
  Value combineWarps(Value value, function_ref<Value(Value, Value)> combine);

  ImplicitLocOpBuilder &b;
  gpu::GPUFuncOp function;
  const ThreadMap &map;
  /// For each type of value, one slot for each thread.
  DenseMap<Type, Value> shared;
};

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_CUDA_TEAMREDUCTION_H
