//===- WidenedWeights.h - Values that are weights in a wider type ---------===//

#ifndef SUFFUSE_LIB_LOCALISE_WIDENEDWEIGHTS_H
#define SUFFUSE_LIB_LOCALISE_WIDENEDWEIGHTS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/SetVector.h"

namespace suffuse {

/// The ops that give each element of a matrix or a filter more bytes than it is
/// stored in, in program order. Keeping their results would defeat the narrow
/// type.
llvm::SetVector<mlir::Operation *>
findWidenedWeights(mlir::func::FuncOp function, mlir::SymbolTable &symbols);

} // namespace suffuse

#endif // SUFFUSE_LIB_LOCALISE_WIDENEDWEIGHTS_H
