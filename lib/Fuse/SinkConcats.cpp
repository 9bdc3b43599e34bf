//===- SinkConcats.cpp - Joins normalised rows as late as possible --------===//
//
// A kernel has one domain, so it cannot hold both the norm of a part and what
// follows the concat:
//
//   rotate(concat(norm(a), norm(b)))  becomes
//   concat(rotate(norm(a)), rotate(norm(b)))
//
// Each part is then one kernel, which writes it where it belongs.
//
//===----------------------------------------------------------------------===//

#include "dialects/Graph/Builder.h"
#include "lib/Fuse/Storage.h"
#include "lib/Passes.h"

#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/RegionUtils.h"

namespace suffuse {
#define GEN_PASS_DEF_SINKCONCATSPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;
using namespace suffuse::graph;

static constexpr size_t maxParts = 4, maxOps = 64;

static Index getIndexRead(OpOperand &use) {
  Value result = use.getOwner()->getResult(0);
  IndexSpace space(result.getContext(), shapeOf(result));
  return space.getOperandIndex(use, space.getPoint());
}

/// The operand's dimension that is the same as `dim` of its op's result, or -1
/// if the operand does not vary along that. Nothing in any other case.
static std::optional<int64_t> findOperandDim(OpOperand &use, int64_t dim) {
  Value result = use.getOwner()->getResult(0);
  int64_t found = -1;
  for (Index index = getIndexRead(use);
       auto [own, expr] : llvm::enumerate(index)) {
    if (!expr.isFunctionOfDim(dim))
      continue;
    if (!isa<AffineDimExpr>(expr) ||
        shapeOf(use.get())[own] != shapeOf(result)[dim])
      return std::nullopt;
    found = own;
  }
  return found;
}

namespace {
/// The work behind a concat that treats each of its parts by itself.
class Followers {
public:
  explicit Followers(ConcatOp concat) : concat(concat) {
    dims[concat] = concat.getDim();
    for (size_t i = 0; i < std::min(dims.size(), maxOps); ++i) {
      auto [value, dim] = dims.begin()[i];
      for (OpOperand &use : value.getUses())
        if (std::optional<int64_t> next = follow(use, dim))
          dims.try_emplace(use.getOwner()->getResult(0), *next);
    }
  }

  /// Their only result, or null.
  Value findResult() const {
    auto isOutside = [&](Operation *user) {
      return user->getNumResults() != 1 || !dims.contains(user->getResult(0));
    };
    Value result;
    for (Value value : dims.keys())
      if (llvm::any_of(value.getUsers(), isOutside) &&
          std::exchange(result, value))
        return {};
    return result;
  }

  /// Does the work for each part, and then joins the results.
  void sinkConcatTo(Value result) {
    OpBuilder builder(result.getDefiningOp());
    GraphBuilder b(builder, result.getLoc());
    SmallVector<Value> results;
    begin = 0;
    for (Value part : concat.getInputs()) {
      extent = shapeOf(part)[concat.getDim()];
      parts = {{concat, part}};
      results.push_back(buildPart(b, result, dims.lookup(result)));
      begin += extent;
    }
    Value joined = b.concat(results, dims.lookup(result));
    plan::setOrder(joined, plan::getOrder(result));
    result.replaceAllUsesWith(joined);
  }

private:
  /// The dimension of the user's result that the joined `dim` becomes.
  std::optional<int64_t> follow(OpOperand &use, int64_t dim) {
    Operation *user = use.getOwner();
    if (!(isView(user) || isElementwise(user)) ||
        user->getBlock() != concat->getBlock() ||
        countOf(user->getResult(0)) > countOf(concat))
      return std::nullopt;
    auto next = dyn_cast<AffineDimExpr>(getIndexRead(use)[dim]);
    if (!next || !llvm::all_of(user->getOpOperands(), [&](OpOperand &operand) {
          return findOperandDim(operand, next.getPosition()).has_value();
        }))
      return std::nullopt;
    return next.getPosition();
  }

  Value buildPart(GraphBuilder &b, Value whole, int64_t dim) {
    if (dim < 0)
      return whole;
    Dims start(rankOf(whole)), shape(shapeOf(whole));
    start[dim] = begin;
    shape[dim] = extent;
    RankedTensorType type = typeOf(whole).clone(shape);
    if (!dims.contains(whole) || dims.lookup(whole) != dim) {
      Value part = b.create<SliceOp>(type, whole, start, Dims(shape.size(), 1));
      plan::setOrder(part, plan::getOrder(whole));
      return part;
    }
    if (Value known = parts.lookup(whole))
      return known;
    Operation *op = whole.getDefiningOp();
    auto operands = llvm::map_to_vector(op->getOpOperands(), [&](auto &use) {
      return buildPart(b, use.get(), *findOperandDim(use, dim));
    });
    return parts[whole] = b.recreate(op, operands, type);
  }

  ConcatOp concat;
  /// Which dimension of each value is the joined one.
  llvm::MapVector<Value, int64_t> dims;
  // Of the part that is being built.
  int64_t begin = 0, extent = 0;
  DenseMap<Value, Value> parts;
};

struct SinkConcats : suffuse::impl::SinkConcatsPassBase<SinkConcats> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (!TargetAttr::of(module).takesGaps())
      return markAllAnalysesPreserved();
    SmallVector<ConcatOp> concats;
    module.walk([&](ConcatOp op) { concats.push_back(op); });
    for (ConcatOp op : concats) {
      if (op.getInputs().size() > maxParts || isStored(op) ||
          llvm::none_of(op.getInputs(), endsSweep))
        continue;
      Followers followers(op);
      Value result = followers.findResult();
      if (result && countOf(result) == countOf(op) && isStored(result))
        followers.sinkConcatTo(result);
    }
    IRRewriter rewriter(&getContext());
    std::ignore = runRegionDCE(rewriter, module->getRegions());
  }
};
} // namespace
