//===- Common.h - Names and helpers that the whole compiler uses ----------===//

#ifndef SUFFUSE_DIALECTS_COMMON_H
#define SUFFUSE_DIALECTS_COMMON_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace suffuse {
using namespace mlir;

/// The most that a tensor has.
inline constexpr int64_t maxElements = int64_t{1} << 40;

/// A shape, or a list of dimensions.
using Dims = SmallVector<int64_t>;

inline RankedTensorType typeOf(Value tensor) {
  return cast<RankedTensorType>(tensor.getType());
}
inline ArrayRef<int64_t> shapeOf(Value tensor) {
  return typeOf(tensor).getShape();
}
inline int64_t rankOf(Value tensor) { return typeOf(tensor).getRank(); }
inline int64_t countOf(Value tensor) { return typeOf(tensor).getNumElements(); }
inline Type elementOf(Value tensor) { return typeOf(tensor).getElementType(); }

/// The dimensions [begin, end).
inline Dims dimRange(int64_t begin, int64_t end) {
  return llvm::to_vector_of<int64_t>(llvm::seq(begin, end));
}

inline int64_t product(ArrayRef<int64_t> values) {
  return ShapedType::getNumElements(values);
}

/// How many parts of `length` cover `extent`.
inline int64_t countParts(int64_t extent, int64_t length) {
  return llvm::divideCeil(extent, length);
}

/// The entries of `values` at `dims`, in that order.
template <typename T>
SmallVector<T> pick(ArrayRef<T> values, ArrayRef<int64_t> dims) {
  SmallVector<T> picked;
  for (int64_t dim : dims)
    picked.push_back(values[dim]);
  return picked;
}

/// The dimensions below `rank` that are not among `dims`.
inline Dims otherDims(int64_t rank, ArrayRef<int64_t> dims) {
  Dims others = dimRange(0, rank);
  llvm::erase_if(others,
                 [&](int64_t d) { return llvm::is_contained(dims, d); });
  return others;
}

inline bool isFloat8(Type type) {
  return isa<Float8E4M3FNType, Float8E5M2Type>(type);
}

/// Whether `type` is one of the three that keep a weight in 8 bits.
inline bool isQuantized(Type type) {
  return isFloat8(type) || type.isSignlessInteger(8);
}

/// Whether `type` is stored narrower than the f32 that it computes in.
inline bool isNarrowFloat(Type type) {
  return type.isBF16() || type.isF16() || isFloat8(type);
}

/// A bool takes a whole byte.
inline int64_t getElementBytes(Type type) {
  return llvm::divideCeil(type.getIntOrFloatBitWidth(), 8);
}

} // namespace suffuse

#endif // SUFFUSE_DIALECTS_COMMON_H
