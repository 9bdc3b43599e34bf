//===- Passes.h - The compiler's passes -----------------------------------===//

#ifndef SUFFUSE_LIB_PASSES_H
#define SUFFUSE_LIB_PASSES_H

#include "dialects/Plan/Plan.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Pass/Pass.h"

namespace suffuse {

#define GEN_PASS_DECL
#include "lib/Passes.h.inc"

} // namespace suffuse

#endif // SUFFUSE_LIB_PASSES_H
