//===- MemoryOrder.h - The order of a value's dimensions in memory --------===//
//
// An order lists dimensions from major to minor: channels-last is [0, 2, 3, 1].
// It stands in the defining op's `plan.order` rather than in the type, so that
// an elementwise op can take operands in several orders. Without one, a value
// is row-major. A loop's carried values have the order of its results.
//
// A value that is a part of another may have gaps, and `plan.strides` then says
// where its elements lie.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_DIALECTS_PLAN_MEMORYORDER_H
#define SUFFUSE_DIALECTS_PLAN_MEMORYORDER_H

#include "dialects/Plan/Plan.h"

namespace suffuse::plan {

Dims getOrder(Value value);
/// Assumes that `value` is the result of an op.
void setOrder(Value value, ArrayRef<int64_t> order);

Dims getChannelsLast(int64_t rank);

/// What remains of `order` once `dims` are dropped and the rest renumbered.
Dims dropDims(ArrayRef<int64_t> order, ArrayRef<int64_t> dims);

/// Whether two orders differ at most in dimensions of extent 1.
bool isSameOrder(ArrayRef<int64_t> shape, ArrayRef<int64_t> a,
                 ArrayRef<int64_t> b);

/// For each dimension, the distance in elements between neighbours.
Dims getStrides(ArrayRef<int64_t> shape, ArrayRef<int64_t> order);
Dims getStrides(Value value);
/// Assumes that `value` is the result of an op.
void setStrides(Value value, ArrayRef<int64_t> strides);
/// Gives `to` the order and the strides of `from`.
void copyPlacement(Value from, Value to);

/// Whether two lists of strides differ at most in dimensions of extent 1.
bool areSameStrides(ArrayRef<int64_t> shape, ArrayRef<int64_t> a,
                    ArrayRef<int64_t> b);
/// The strides with which the same memory has `newShape`, if there are any.
std::optional<Dims> reshapeStrides(ArrayRef<int64_t> shape,
                                   ArrayRef<int64_t> strides,
                                   ArrayRef<int64_t> newShape);

/// The elements from a tensor's first to its last, gaps included.
int64_t getSpan(MemRefType buffer);
int64_t getSpan(Value value);

MemRefType getBufferType(Type element, ArrayRef<int64_t> shape,
                         ArrayRef<int64_t> strides);
/// The type of a buffer that holds `tensor`.
inline MemRefType getBufferType(Value tensor) {
  return getBufferType(elementOf(tensor), shapeOf(tensor), getStrides(tensor));
}

} // namespace suffuse::plan

#endif // SUFFUSE_DIALECTS_PLAN_MEMORYORDER_H
