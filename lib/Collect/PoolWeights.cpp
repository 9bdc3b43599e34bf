//===- PoolWeights.cpp - Weights lie split, and are gathered when needed --===//
//
//  1. Split a share of the weights along the axes that replicate them, and
//     gather each to the layout that the search has chosen.
//  2. Copy each gather of a weight, with the views and casts behind it, to each
//     op that needs it, even into a loop. So a rank holds few whole weights at
//     a time.
//  3. Move each copy up, in front of the op that needs the weight before
//     it. The wait stays late, so the weight travels while that op runs.
//
//===----------------------------------------------------------------------===//

#include "dialects/Dist/Require.h"
#include "dialects/Dist/Transfer.h"
#include "lib/Infer/Pooling.h"
#include "lib/Passes.h"
#include "lib/Support/ScaleName.h"

#include "mlir/IR/IRMapping.h"

namespace suffuse {
#define GEN_PASS_DEF_POOLWEIGHTSPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

static double countBytes(Value value, const dist::MeshInfo &mesh) {
  return getElementBytes(elementOf(value)) *
         countLargestPart(mesh.resolve(value.getType()));
}

static double countWholeBytes(Value value) {
  return countOf(value) * getElementBytes(elementOf(value));
}

static bool isScale(graph::WeightOp op) {
  return op.getName().ends_with(getScaleName("")) && elementOf(op).isF32() &&
         rankOf(op) > 1 && countOf(op) == *llvm::max_element(shapeOf(op));
}

/// Smaller weights are together so little that they are not worth a collective
/// for each use.
static double findLeastBytes(ModuleOp module) {
  constexpr double negligibleShare = 0.02;
  SmallVector<double> sizes;
  module.walk(
      [&](graph::WeightOp op) { sizes.push_back(countWholeBytes(op)); });
  llvm::sort(sizes);
  double left = negligibleShare * llvm::sum_of(sizes);
  // Equal weights fare alike.
  for (auto *next = sizes.begin(); next != sizes.end();) {
    auto *larger = llvm::upper_bound(sizes, *next);
    left -= *next * (larger - next);
    if (left < 0)
      return *next;
    next = larger;
  }
  return 0;
}

/// The outermost dimension that divides about evenly, so that a part is one run
/// of its file and of the gathered weight.
static int64_t chooseDim(const Sharding &layout, int64_t ranks) {
  auto getWaste = [&](const Partition &partition) {
    int64_t extent = getLargest(partition);
    return std::max(1.1, 1.0 * llvm::alignTo(extent, ranks) / extent);
  };
  return llvm::min_element(layout.dims,
                           [&](const Partition &a, const Partition &b) {
                             return getWaste(a) < getWaste(b);
                           }) -
         layout.dims.begin();
}

namespace {
class Splitter {
public:
  Splitter(ModuleOp module, const dist::MeshInfo &mesh) : mesh(mesh) {
    if (dist::PipelineOp pipeline = dist::findPipeline(module))
      stageAxis = mesh.findAxes(pipeline.getAxisAttr()).front();
    module.walk([&](graph::WeightOp op) {
      if (rankOf(op) > 0 && !getAxes(op).empty())
        replicated.push_back(op);
    });
  }

  /// Takes weights from all along the program, so that gathers do not queue.
  void split(double share, double leastBytes) {
    double owed = 0;
    // Both passes of a program must hold a weight alike.
    llvm::StringMap<std::optional<int64_t>> dims;
    for (graph::WeightOp op : replicated) {
      double bytes = countBytes(op, mesh);
      if (countWholeBytes(op) < leastBytes || isScale(op) ||
          !dims.try_emplace(op.getName()).second)
        continue;
      owed += share * bytes;
      if (owed <= 0)
        continue;
      owed -= bytes;
      int64_t dim =
          chooseDim(mesh.resolve(op.getType()), mesh.getSize(getAxes(op)));
      dims[op.getName()] = dim;
      // Or a rank would read the whole weight, to work out all its scales.
      dims[getScaleName(op.getName())] = dim;
    }
    for (graph::WeightOp op : replicated)
      if (std::optional<int64_t> dim = dims.lookup(op.getName());
          dim && *dim < rankOf(op) && shapeOf(op)[*dim] > 1)
        split(op, *dim);
  }

private:
  Axes getAxes(graph::WeightOp op) const {
    return findReplicatedAxes(mesh, mesh.resolve(op.getType()), stageAxis);
  }

  void split(graph::WeightOp op, int64_t dim) const {
    RankedTensorType used = op.getType();
    dist::Layout stored = mesh.resolve(used);
    stored.dims[dim] = subdivide(mesh, stored.dims[dim], getAxes(op));
    op.getResult().setType(mesh.getType(stored, used.getElementType()));
    OpBuilder builder(op.getContext());
    builder.setInsertionPointAfter(op);
    Operation *gather = builder.create(
        op.getLoc(),
        builder.getStringAttr(
            dist::getMoveName(mesh, stored, mesh.resolve(used))),
        op.getResult(), used,
        builder.getNamedAttr(
            "reason",
            builder.getStringAttr("the weight lies split, to save memory")));
    op.getResult().replaceAllUsesExcept(gather->getResult(0), gather);
  }

  const dist::MeshInfo &mesh;
  std::optional<int64_t> stageAxis;
  SmallVector<graph::WeightOp> replicated;
};

class Streamer {
public:
  Streamer(const dist::MeshInfo &mesh, double leastBytes)
      : mesh(mesh), leastBytes(leastBytes) {}

  void stream(func::FuncOp function) {
    SmallVector<Operation *> users;
    function.walk<WalkOrder::PreOrder>([&](Operation *op) {
      bool isFixed =
          isa<graph::WeightOp, arith::ConstantOp>(op) ||
          (passesWeightOn(op) && llvm::all_of(op->getOperands(), [&](Value x) {
             return fixed.contains(x.getDefiningOp());
           }));
      if (isFixed)
        fixed.insert(op);
      if (gathersWeight(op) ||
          (isFixed && readsStreamed(op) && !takesLittle(op)))
        streamed.insert(op);
      else if (readsStreamed(op))
        users.push_back(op);
    });
    llvm::for_each(users, [&](Operation *user) { provide(user); });
    for (Operation *op : llvm::reverse(streamed))
      op->erase();
  }

private:
  /// The last op that was given weights, and its copies of them.
  struct Layer {
    Operation *user = nullptr;
    IRMapping copies;
  };

  bool gathersWeight(Operation *op) const {
    if (!dist::isMove(op) || op->getNumOperands() != 1)
      return false;
    Value source = op->getOperand(0);
    if (countBytes(op->getResult(0), mesh) <= countBytes(source, mesh))
      return false;
    while (isa_and_nonnull<graph::TransposeOp, graph::ReshapeOp, arith::ExtFOp,
                           arith::TruncFOp>(source.getDefiningOp()))
      source = source.getDefiningOp()->getOperand(0);
    auto weight = source.getDefiningOp<graph::WeightOp>();
    return weight && (countWholeBytes(weight) >= leastBytes || isScale(weight));
  }

  /// As of a table of positions. That is better kept than fetched again.
  bool takesLittle(Operation *op) const {
    constexpr int64_t mostParts = 8;
    return isa<graph::SliceOp>(op) &&
           countOf(op->getResult(0)) * mostParts < countOf(op->getOperand(0));
  }

  bool isStreamed(Value value) const {
    return streamed.contains(value.getDefiningOp());
  }
  bool readsStreamed(Operation *op) const {
    return llvm::any_of(op->getOperands(),
                        [&](Value operand) { return isStreamed(operand); });
  }

  void provide(Operation *user) {
    auto weights =
        llvm::filter_to_vector(user->getOperands(), [&](Value operand) {
          return isStreamed(operand);
        });
    Layer &last =
        layers[{user->getBlock(),
                mesh.resolve(weights.front().getType()).rootPosition}];
    if (!llvm::all_of(weights, [&](Value weight) {
          return last.copies.contains(weight);
        })) {
      last.copies.clear();
      for (Value weight : weights)
        copy(weight.getDefiningOp(), user, last);
    }
    for (Value weight : weights)
      user->replaceUsesOfWith(weight, last.copies.lookup(weight));
    last.user = user;
  }

  void copy(Operation *op, Operation *user, Layer &last) {
    if (last.copies.contains(op->getResult(0)))
      return;
    for (Value operand : op->getOperands())
      if (isStreamed(operand))
        copy(operand.getDefiningOp(), user, last);
    Operation *copied = OpBuilder(user).clone(*op, last.copies);
    if (!gathersWeight(op))
      return;
    copied->setLoc(user->getLoc());
    copied->setAttr(prefetchedAttrName, UnitAttr::get(op->getContext()));
    if (last.user && last.user->getNumRegions() == 0)
      moveUp(copied, last.user);
  }

  /// With what it needs, all of which depends on weights alone.
  static void moveUp(Operation *op, Operation *place) {
    if (op->getBlock() != place->getBlock() || op->isBeforeInBlock(place))
      return;
    for (Value operand : op->getOperands())
      moveUp(operand.getDefiningOp(), place);
    op->moveBefore(place);
  }

  const dist::MeshInfo &mesh;
  double leastBytes;
  DenseSet<Operation *> fixed;
  /// The gathers of weights, and what passes their results on.
  SetVector<Operation *> streamed;
  /// For each block, and each stage in it.
  DenseMap<std::pair<Block *, int64_t>, Layer> layers;
};

struct PoolWeights : suffuse::impl::PoolWeightsPassBase<PoolWeights> {
  using Base::Base;

  void runOnOperation() override {
    if (pooled <= 0)
      return markAllAnalysesPreserved();
    ModuleOp module = getOperation();
    if (failed(dist::requireLayouts(module)))
      return signalPassFailure();
    dist::MeshInfo mesh = dist::MeshInfo::of(module);
    double leastBytes = findLeastBytes(module);
    Splitter(module, mesh).split(pooled, leastBytes);
    for (func::FuncOp function : module.getOps<func::FuncOp>())
      Streamer(mesh, leastBytes).stream(function);
  }
};
} // namespace
