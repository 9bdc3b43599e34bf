//===- CheckInput.h - What is checked before the verifiers run ------------===//

#ifndef SUFFUSE_LIB_EXPAND_CHECKINPUT_H
#define SUFFUSE_LIB_EXPAND_CHECKINPUT_H

#include "mlir/IR/BuiltinOps.h"

namespace suffuse {

/// Refuses the first tensor with too many elements. `module` need not be valid:
/// the verifiers compute with extents, so this goes before them.
mlir::LogicalResult checkElementCounts(mlir::ModuleOp module);

} // namespace suffuse

#endif // SUFFUSE_LIB_EXPAND_CHECKINPUT_H
