//===- Infer.cpp - Gives every tensor a layout ----------------------------===//
//
//  1. Copy what is free to compute for each use, so that it never travels.
//  2. Pin each result that is shaped like a split argument to its layout.
//  3. Describe the function as nodes (Problem.h), and let the search choose.
//  4. Write the layouts into the types, with reshards wherever two differ.
//
// Reshards stand in the block that defines the value, so that they run no more
// often than it changes, and as late as they can, so that a gathered weight is
// held only briefly. One that a single side of a branch on data needs stands
// there.
//
//===----------------------------------------------------------------------===//

#include "dialects/Dist/Require.h"
#include "lib/Infer/LayoutSearch.h"
#include "lib/Infer/Reasons.h"
#include "lib/Infer/Strict.h"
#include "lib/OpInterfaces.h"
#include "lib/Passes.h"

#include "mlir/IR/Iterators.h"

namespace suffuse {
#define GEN_PASS_DEF_INFERPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

static void copyFreeOpsForEachUse(func::FuncOp function) {
  function.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (!isa<graph::BroadcastOp, graph::IotaOp>(op) && !graph::isSplat(op))
      return;
    OpBuilder builder(op);
    while (!op->use_empty() && !op->hasOneUse())
      op->use_begin()->set(builder.clone(*op)->getResult(0));
  });
}

/// Such a result is most often the next call's argument. Left to the search, it
/// would stay as the last op has it, perhaps with ranks that hold nothing.
static void pinResultsLikeArguments(func::FuncOp function,
                                    const dist::MeshInfo &mesh) {
  auto findLayout = [&](Value result) -> Attribute {
    for (BlockArgument argument : function.getArguments()) {
      auto layout = function.getArgAttrOfType<dist::LayoutAttr>(
          argument.getArgNumber(), dist::layoutAttrName);
      if (!layout || shapeOf(argument) != shapeOf(result))
        continue;
      dist::Layout resolved = mesh.resolve(layout, shapeOf(result));
      if (!resolved.isReplicated() && resolved.rootAxes.empty())
        return layout;
    }
    return {};
  };
  for (auto [index, result] :
       llvm::enumerate(function.front().back().getOperands()))
    if (!function.getResultAttr(index, dist::layoutAttrName) &&
        !function.getResultAttr(index, graph::stateAttrName) &&
        !result.getDefiningOp<dist::ConstrainOp>())
      if (Attribute layout = findLayout(result))
        function.setResultAttr(index, dist::layoutAttrName, layout);
}

/// Whether the program asks for a split, or for a value on a root.
static bool namesAnAxis(ArrayRef<Node> nodes, const dist::MeshInfo &mesh) {
  return llvm::any_of(nodes, [&](const Node &node) {
    return node.isPinned() && !mesh.resolve(node.types[0]).isReplicated();
  });
}

static void writeTypes(ArrayRef<Node> nodes) {
  for (const Node &node : nodes) {
    for (auto [result, type] :
         llvm::zip(node.results,
                   ArrayRef(node.types).take_back(node.results.size()))) {
      Value(result).setType(type);
      if (auto constant = result.getDefiningOp<arith::ConstantOp>())
        constant.setValueAttr(cast<DenseElementsAttr>(constant.getValue())
                                  .reshape(cast<ShapedType>(type)));
    }
  }
}

namespace {
/// An operand, and the type that it must have.
struct TypedUse {
  OpOperand *operand;
  Type type;
};
} // namespace

/// Gives each use its layout. Each reshard is blamed on the first use that it
/// leads to.
static void insertReshards(Value value, MutableArrayRef<TypedUse> uses,
                           CostModel &model) {
  auto getPlace = [&](const TypedUse &use) {
    return value.getParentBlock()->findAncestorOpInBlock(
        *use.operand->getOwner());
  };
  llvm::stable_sort(uses, [&](const TypedUse &a, const TypedUse &b) {
    return getPlace(a)->isBeforeInBlock(getPlace(b));
  });
  SmallVector<Need> needs;
  for (const TypedUse &use : uses)
    if (!llvm::is_contained(needs, Need{use.type}))
      needs.push_back({use.type});
  DenseMap<Type, Type> sources;
  for (auto [from, to] : model.planReshards(value.getType(), needs))
    sources[to] = from;

  const dist::MeshInfo &mesh = model.mesh;
  const dist::Layout &own = mesh.resolve(value.getType());
  DenseMap<Type, Value> copies = {{value.getType(), value}};
  for (const TypedUse &use : uses) {
    SmallVector<Type> missing;
    for (Type type = use.type; !copies.contains(type); type = sources.at(type))
      missing.push_back(type);
    OpBuilder builder(getPlace(use));
    for (Type type : llvm::reverse(missing)) {
      Value source = copies.at(sources.at(type));
      copies[type] =
          dist::ReshardOp::create(
              builder, locateReshard(*use.operand, own), type, source,
              builder.getStringAttr(explainReshard(
                  *use.operand, own, mesh.resolve(use.type), mesh)))
              .getResult(0);
    }
    use.operand->set(copies.at(use.type));
  }
}

static void insertReshards(ArrayRef<Node> nodes, CostModel &model) {
  llvm::MapVector<Value, SmallVector<TypedUse, 1>> unmet;
  for (const Node &node : nodes)
    for (auto [operand, type] : llvm::zip(node.operands, node.types))
      if (operand->get().getType() != type)
        unmet[operand->get()].push_back({operand, type});
  for (auto &[value, uses] : unmet)
    insertReshards(value, uses, model);
}

/// Moves `op` into the side of a branch that has all its users, if one has.
static bool sinkIntoBranch(dist::ReshardOp op) {
  Operation *user = *op->user_begin();
  auto branch =
      dyn_cast<graph::IfOp>(op->getBlock()->findAncestorOpInBlock(*user));
  if (!branch || !branch.getPredicate())
    return false;
  for (Region &side : branch->getRegions()) {
    auto places = llvm::map_to_vector(op->getUsers(), [&](Operation *each) {
      return side.front().findAncestorOpInBlock(*each);
    });
    if (llvm::is_contained(places, nullptr))
      continue;
    op->moveBefore(*llvm::min_element(places, [](Operation *a, Operation *b) {
      return a->isBeforeInBlock(b);
    }));
    return true;
  }
  return false;
}

static void sinkIntoBranches(func::FuncOp function) {
  SmallVector<dist::ReshardOp> reshards;
  function.walk([&](dist::ReshardOp op) { reshards.push_back(op); });
  for (dist::ReshardOp op : llvm::reverse(reshards))
    while (!op->use_empty() && sinkIntoBranch(op))
      ;
}

/// The types now say all that the constraints did.
static void dropConstraints(func::FuncOp function) {
  function.walk([](dist::ConstrainOp op) {
    op.replaceAllUsesWith(op.getInput());
    op.erase();
  });
  auto name = StringAttr::get(function.getContext(), dist::layoutAttrName);
  for (unsigned i = 0; i < function.getNumArguments(); ++i)
    function.removeArgAttr(i, name);
  for (unsigned i = 0; i < function.getNumResults(); ++i)
    function.removeResultAttr(i, name);
  function.setType(FunctionType::get(
      function.getContext(), function.front().getArgumentTypes(),
      function.front().getTerminator()->getOperandTypes()));
}

namespace {
struct Infer : suffuse::impl::InferPassBase<Infer> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(infer(getOperation())))
      signalPassFailure();
  }

  LogicalResult infer(ModuleOp module) {
    auto hasRule = [](Operation *op) {
      return isa<ShardingRuleOpInterface, dist::ConstrainOp>(op) ||
             dist::isMove(op);
    };
    if (failed(dist::requireMesh(module)) ||
        failed(requireOfEachOp(module, "sharding rule", hasRule)))
      return failure();
    dist::MeshInfo mesh = dist::MeshInfo::of(module);
    CostSettings settings{.workRate =
                              graph::TargetAttr::of(module).getWorkRate(),
                          .memoryPrice = memoryPrice,
                          .pooled = pooled};
    if (dist::PipelineOp pipeline = dist::findPipeline(module))
      settings.stageAxis = mesh.findAxes(pipeline.getAxisAttr()).front();

    bool isSound = true;
    for (func::FuncOp function : module.getOps<func::FuncOp>()) {
      copyFreeOpsForEachUse(function);
      // No constraint can ask for the reshards of a backward pass, nor for
      // those of exactness.
      settings.isStrict = strict && !grad::hasBackwardPorts(function) &&
                          !graph::isExact(module);
      if (!strict)
        pinResultsLikeArguments(function, mesh);
      std::vector<Node> nodes = findNodes(function, mesh);
      // With nothing split, every rank would do all of the work.
      settings.isAuto = autoLayout || (!strict && !namesAnAxis(nodes, mesh));
      CostModel model(mesh, settings, nodes);
      searchLayouts(nodes, model);
      writeTypes(nodes);
      isSound &= !settings.isStrict || succeeded(checkStrictness(nodes, mesh));
      insertReshards(nodes, model);
      dropConstraints(function);
      sinkIntoBranches(function);
    }
    return success(isSound);
  }
};
} // namespace
