//===- Storage.h - Which values are stored, and how they may lie ----------===//

#ifndef SUFFUSE_LIB_FUSE_STORAGE_H
#define SUFFUSE_LIB_FUSE_STORAGE_H

#include "lib/Fuse/IndexMaps.h"

namespace suffuse {

/// Whether `op` has each element of its operand once, in some arrangement.
bool rearranges(Operation *op);

/// Whether an op outside kernels reads `value`, perhaps rearranged or joined
/// with others.
bool isStored(Value value);

/// Whether `value` follows from a reduction over as many elements, as a norm
/// does. It then ends a kernel that could store it anywhere.
bool endsSweep(Value value);

/// Whether `op`, which is outside kernels, can read or write `value` as fast
/// with these strides, at `offset` elements from an aligned address.
bool takesStrides(Operation *op, Value value, ArrayRef<int64_t> strides,
                  int64_t offset);

} // namespace suffuse

#endif // SUFFUSE_LIB_FUSE_STORAGE_H
