//===- OpInterfaces.h - What each phase asks of an op on tensors ----------===//
//
// A phase implements its interface for our ops with external models, so that
// the dialects know no phase. A model is instantiated for every op of the graph
// dialect, and picks that op's overload. So a forgotten op fails the build. An
// op of another dialect joins by implementing the interfaces itself, and a
// phase refuses it if it lacks one.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_OPINTERFACES_H
#define SUFFUSE_LIB_OPINTERFACES_H

#include "dialects/Graph/Elementwise.h"
#include "dialects/Plan/Plan.h"

namespace suffuse {

class BatchBuilder;
class CallBuilder;
class OrderChooser;
struct IndexQuery;
struct LocalOpBuilder;
struct RuleBuilder;
namespace dist {
class MeshInfo;
} // namespace dist

} // namespace suffuse

#include "lib/OpInterfaces.h.inc"

namespace suffuse {

// Each is defined in its phase, with the models that it attaches.
void attachBatchRules(MLIRContext &context);
void attachShardingRules(MLIRContext &context);
void attachLocalForms(MLIRContext &context);
void attachMemoryOrders(MLIRContext &context);
void attachIndexMaps(MLIRContext &context);
void attachLibraryCalls(MLIRContext &context);

template <typename OpTy, typename... Ops>
concept OneOf = (std::same_as<OpTy, Ops> || ...);

template <template <typename> class Model, typename... Ops>
void attachTo(MLIRContext &context) {
  (Ops::template attachInterface<Model<Ops>>(context), ...);
}

template <typename Model>
void attachToElementwiseOps(MLIRContext &context) {
  graph::withElementwiseOps([&]<typename... Ops>() {
    (Ops::template attachInterface<Model>(context), ...);
  });
}

/// Whether `OpTy` is neither control flow nor elementwise.
template <typename OpTy>
concept NeedsModel = OpTy::template hasTrait<OpTrait::ZeroRegions>() &&
                     !OpTy::template hasTrait<OpTrait::IsTerminator>() &&
                     !OpTy::template hasTrait<OpTrait::Elementwise>();

/// Calls `visit.template operator()<OpTy>()` for each such op of the graph
/// dialect.
void forEachGraphOp(auto visit) {
  auto visitOne = [&]<typename OpTy>() {
    if constexpr (NeedsModel<OpTy>)
      visit.template operator()<OpTy>();
  };
  [&]<typename... Ops>() { (visitOne.template operator()<Ops>(), ...); }
      .template operator()<
#define GET_OP_LIST
#include "dialects/Graph/GraphOps.cpp.inc"
          >();
}

template <template <typename> class Model>
void attachToGraphOps(MLIRContext &context) {
  forEachGraphOp([&]<typename OpTy>() { attachTo<Model, OpTy>(context); });
}

/// Reports the first op of a function that is neither control flow nor
/// `isCovered`, since it would lack `what`.
LogicalResult requireOfEachOp(ModuleOp module, StringRef what,
                              function_ref<bool(Operation *)> isCovered);

} // namespace suffuse

#endif // SUFFUSE_LIB_OPINTERFACES_H
