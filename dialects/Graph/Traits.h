//===- Traits.h - Kinds of op on tensors ----------------------------------===//

#ifndef SUFFUSE_DIALECTS_GRAPH_TRAITS_H
#define SUFFUSE_DIALECTS_GRAPH_TRAITS_H

#include "mlir/IR/OpDefinition.h"

namespace suffuse::graph {

// NOLINTBEGIN(bugprone-crtp-constructor-accessibility): as MLIR's own traits.

/// Kernels compute it element by element, among other ops.
template <typename OpTy>
struct Fusible : mlir::OpTrait::TraitBase<OpTy, Fusible> {};

/// Each element of its result is an element of an operand.
template <typename OpTy>
struct View : mlir::OpTrait::TraitBase<OpTy, View> {};

/// It sums products of its operands. Narrow floats are summed in f32, and an
/// f32 result is that sum before its rounding.
template <typename OpTy>
struct Product : mlir::OpTrait::TraitBase<OpTy, Product> {};

/// Only the compiler writes it.
template <typename OpTy>
struct Internal : mlir::OpTrait::TraitBase<OpTy, Internal> {};

// NOLINTEND(bugprone-crtp-constructor-accessibility)

} // namespace suffuse::graph

#endif // SUFFUSE_DIALECTS_GRAPH_TRAITS_H
