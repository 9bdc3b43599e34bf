//===- Fuse.cpp - Turns graph ops into kernels ----------------------------===//
//
//  1. Find the anchors: values that must be computed exactly once (Anchors.h).
//  2. Gather them in groups that share an iteration space (Groups.h).
//  3. Describe each group as a kernel (KernelBuilder.h), unless an equal one
//     exists, in this function or another.
//  4. Put dispatches and aliases in place of all fusible ops. Attention and
//     scatters are kernels by themselves, which a library may stand in for. So
//     are the other products of an exact module on a GPU.
//
//===----------------------------------------------------------------------===//

#include "dialects/Graph/Builder.h"
#include "lib/Fuse/KernelBuilder.h"
#include "lib/Fuse/TileSums.h"
#include "lib/OpInterfaces.h"
#include "lib/Passes.h"

#include <fmt/format.h>

namespace suffuse {
#define GEN_PASS_DEF_FUSEPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

namespace {
/// The module's kernels, each of them once.
class KernelLibrary {
public:
  explicit KernelLibrary(ModuleOp module) : symbols(module) {}

  /// Takes over the nameless `kernel`.
  FlatSymbolRefAttr add(OwningOpRef<Operation *> kernel, Operation *user) {
    SmallVector<Operation *> &alike =
        byAttributes[kernel.get()->getAttrDictionary()];
    for (Operation *known : alike)
      if (known->getNumRegions() == 0 ||
          OperationEquivalence::isRegionEquivalentTo(
              &known->getRegion(0), &kernel.get()->getRegion(0),
              OperationEquivalence::IgnoreLocations))
        return SymbolRefAttr::get(known);
    SymbolTable::setSymbolName(*kernel, fmt::format("kernel{}", count++));
    alike.push_back(kernel.release());
    return FlatSymbolRefAttr::get(
        symbols.insert(alike.back(), user->getIterator()));
  }

private:
  SymbolTable symbols;
  DenseMap<Attribute, SmallVector<Operation *>> byAttributes;
  int count = 0;
};
} // namespace

template <typename OpTy>
static plan::AttentionOp describeAttention(OpTy op, Value state) {
  auto describe = [](Value value) {
    return value ? TypeAttr::get(plan::getBufferType(value)) : TypeAttr();
  };
  OpBuilder builder(op.getContext());
  return plan::AttentionOp::create(
      builder, op.getLoc(), builder.getStringAttr(""), describe(op.getQuery()),
      describe(op.getKey()), describe(op.getValue()), describe(op.getMask()),
      op.getUpto() ? builder.getUnitAttr() : UnitAttr(), /*causal=*/nullptr,
      describe(state), describe(op.getResult()), /*log_sum_exp=*/nullptr,
      op.getScaleAttr(), /*tasks=*/nullptr, /*threads=*/nullptr);
}

static Operation *describeKernel(graph::AttentionOp op) {
  return describeAttention(op, op.getState());
}

static Operation *describeKernel(plan::AttendOp op) {
  plan::AttentionOp kernel = describeAttention(op, /*state=*/{});
  kernel.setCausal(op.getCausal());
  kernel.setLogSumExp(op.getLogSumExp() != nullptr);
  return kernel;
}

static ArrayAttr describeBuffers(Operation *op) {
  SmallVector<Type> buffers;
  for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults()))
    buffers.push_back(plan::getBufferType(value));
  return Builder(op).getTypeArrayAttr(buffers);
}

static Operation *describeContraction(Operation *op,
                                      const graph::ConvGeometry &geometry) {
  OpBuilder builder(op->getContext());
  return plan::ContractionOp::create(builder, op->getLoc(), "",
                                     describeBuffers(op), geometry.strides,
                                     geometry.dilations, geometry.padLow,
                                     /*tasks=*/nullptr, /*threads=*/nullptr);
}

static Operation *
describeKernel(OneOf<graph::MatmulOp, plan::LinearOp> auto op) {
  return describeContraction(op, {});
}

static Operation *describeKernel(graph::ConvOp op) {
  return describeContraction(op, op.getGeometry());
}

static Operation *describeKernel(plan::AttendGradOp op) {
  OpBuilder builder(op.getContext());
  return plan::AttentionGradOp::create(
      builder, op.getLoc(), "", describeBuffers(op), op.getMask() != nullptr,
      op.getUpto() != nullptr, op.getCausal(), op.getScale(), /*tasks=*/nullptr,
      /*threads=*/nullptr);
}

static Operation *describeKernel(graph::ScatterOp op) {
  auto describe = [dim = op.getDim()](Value value) {
    ArrayRef<int64_t> shape = shapeOf(value);
    return MemRefType::get({product(shape.take_front(dim)), shape[dim],
                            product(shape.drop_front(dim + 1))},
                           elementOf(value));
  };
  Value indices = op.getIndices();
  OpBuilder builder(op.getContext());
  return plan::ScatterOp::create(
      builder, op.getLoc(), "", op.getKind(), describe(op),
      op.hasIndexForEach()
          ? describe(indices)
          : MemRefType::get(shapeOf(indices), elementOf(indices)),
      /*tasks=*/nullptr, /*threads=*/nullptr, /*in_place=*/false);
}

/// For an op that is a kernel by itself.
template <typename OpTy>
static void dispatchEach(func::FuncOp function, KernelLibrary &library) {
  function.walk([&](OpTy op) {
    FlatSymbolRefAttr kernel = library.add(describeKernel(op), function);
    if (auto attend = dyn_cast<plan::AttendOp>(*op);
        attend && attend.getLibrary())
      return attend.setFallbackAttr(kernel);
    if (auto attend = dyn_cast<plan::AttendGradOp>(*op);
        attend && attend.getAttended())
      return attend.setFallbackAttr(kernel);
    OpBuilder builder(op);
    auto dispatch = plan::DispatchOp::create(
        builder, op.getLoc(), op->getResultTypes(), kernel, op->getOperands());
    for (auto [old, result] :
         llvm::zip(op->getResults(), dispatch->getResults()))
      plan::copyPlacement(old, result);
    op->replaceAllUsesWith(dispatch);
    op->erase();
  });
}

/// Returns whether it has left sums over a product's tiles to be fused.
static bool dispatchGroups(func::FuncOp function, KernelLibrary &library,
                           bool byLocation) {
  Anchors anchors(function, byLocation);
  Grouping grouping(function, anchors);
  SmallVector<Operation *> fused;
  function.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (isFusible(op))
      fused.push_back(op);
  });

  // Kernels are built from the old ops, so those stay intact until all are.
  SmallVector<std::pair<Value, Value>> replacements;
  bool leavesSums = false;
  for (const Group &group : grouping.groups) {
    SmallVector<Value> outputs =
        llvm::filter_to_vector(group.members, [&](Value member) {
          return grouping.stored.contains(member);
        });
    auto [kernel, inputs] = buildKernel(group, outputs, anchors);
    OpBuilder builder(group.position);
    narrowInputs(*kernel, inputs, builder);
    auto dispatch = plan::DispatchOp::create(
        builder, outputs.back().getLoc(), TypeRange(outputs),
        library.add(kernel.release().getOperation(), function), inputs);
    for (auto [output, result] : llvm::zip(outputs, dispatch.getResults())) {
      Value replacement = result;
      if (group.sumsTiles(output)) {
        result.setType(getTileSumsType(group.product));
        replacement = graph::GraphBuilder(builder, output.getLoc())
                          .reduce(graph::Reduction::Sum, result, 1);
        leavesSums = true;
      }
      replacements.push_back({output, replacement});
    }
  }
  for (auto [value, source, offset] : grouping.aliases) {
    OpBuilder builder(value.getDefiningOp());
    replacements.push_back(
        {value, plan::AliasOp::create(builder, value.getLoc(), value.getType(),
                                      source, offset)});
  }

  for (auto [old, replacement] : replacements) {
    plan::copyPlacement(old, replacement);
    old.replaceAllUsesWith(replacement);
  }
  for (Operation *op : llvm::reverse(fused))
    op->erase();
  return leavesSums;
}

static void fuse(func::FuncOp function, KernelLibrary &library,
                 bool byLocation) {
  if (dispatchGroups(function, library, byLocation))
    dispatchGroups(function, library, byLocation);
  dispatchEach<graph::AttentionOp>(function, library);
  dispatchEach<plan::AttendOp>(function, library);
  dispatchEach<plan::AttendGradOp>(function, library);
  dispatchEach<graph::ScatterOp>(function, library);
  if (graph::isExact(function) && graph::TargetAttr::of(function).isCuda()) {
    dispatchEach<graph::MatmulOp>(function, library);
    dispatchEach<plan::LinearOp>(function, library);
    dispatchEach<graph::ConvOp>(function, library);
  }
}

namespace {
struct Fuse : suffuse::impl::FusePassBase<Fuse> {
  using Base::Base;

  void runOnOperation() override {
    KernelLibrary library(getOperation());
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      fuse(function, library, byLocation);
  }
};
} // namespace
