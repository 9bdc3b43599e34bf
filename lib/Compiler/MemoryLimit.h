//===- MemoryLimit.h - Finds layouts that fit a rank's memory -------------===//

#ifndef SUFFUSE_LIB_COMPILER_MEMORYLIMIT_H
#define SUFFUSE_LIB_COMPILER_MEMORYLIMIT_H

#include "lib/Compiler/Pipeline.h"

namespace suffuse {

/// The least price of memory at which no rank needs more than `limit` bytes for
/// its arena and its weights. Reports an error if there is none.
FailureOr<double> findMemoryPrice(ModuleOp input, PipelineOptions options,
                                  int64_t limit);

} // namespace suffuse

#endif // SUFFUSE_LIB_COMPILER_MEMORYLIMIT_H
