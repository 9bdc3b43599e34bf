//===- KernelBuilder.cpp - Describes a group as a kernel ------------------===//
//
// The kernel's dimensions are the domain's, in memory order, with the reduced
// ones last. A reduction that needs the results of others comes one sweep after
// them, and each sweep computes afresh what it needs: the row is still in
// cache. What does not vary within a row is then moved out of the sweeps.
//
//===----------------------------------------------------------------------===//

#include "lib/Fuse/KernelBuilder.h"
#include "lib/Fuse/ScalarOps.h"
#include "lib/Fuse/TileSums.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace suffuse;

namespace {
class KernelBuilder {
public:
  KernelBuilder(const Group &group, ArrayRef<Value> outputs,
                const Anchors &anchors)
      : group(group), outputs(outputs), anchors(anchors),
        builder(outputs.front().getContext()),
        b(builder, outputs.back().getLoc()), space(builder.getContext(), {}) {}

  BuiltKernel build() {
    if (group.product)
      createProductKernel(group.product);
    else
      createKernel();
    for (Value member : group.members)
      sweepsBefore[member] = countSweepsBefore(member);
    for (int64_t sweeps = 0; llvm::any_of(
             group.members,
             [&](Value member) { return sweepsBefore[member] >= sweeps; });
         ++sweeps)
      buildAfterSweeps(sweeps);
    b.create<plan::YieldOp>();
    if (!group.product)
      collapseDims(kernel);
    return {kernel, inputs};
  }

private:
  void beginKernel(ArrayRef<int64_t> parallel, ArrayRef<int64_t> swept,
                   bool isRowwise) {
    kernel = b.create<plan::KernelOp>("", parallel, swept, isRowwise,
                                      /*tasks=*/nullptr, /*threads=*/nullptr);
    body = builder.createBlock(&kernel.getBody());
    for (Value output : outputs)
      buffers[output] = body->addArgument(getBufferType(output), b.loc);
    space.extents = kernel.getExtents();
  }

  void createProductKernel(plan::ProductOp op) {
    beginKernel(op.getExtents(), {}, /*isRowwise=*/false);
    auto multiply = b.create<plan::MultiplyOp>(
        op.getPacked() ? getBuffer(op.getFilter()) : Value(),
        op.getInputExtents(), op.getWindow(), op.getStrides(),
        op.getDilations(), op.getPadLow(), op.getPhase(), op.getTile(),
        op.getRegisters(), op.getChunk(), op.getTransposed(), op.getPacked(),
        op.getWinograd(), op.getMatmul(), op.getBatched(),
        op.getFactorTypeAttr());
    builder.createBlock(&multiply.getInput());
    space.extents.assign(op.getInputExtents());
    b.create<plan::YieldOp>(evaluate(
        op.getInput(), space.getPixel(op.getInput(), op.getChannelDim()), {}));
    if (Value filter = op.getPlainFilter()) {
      builder.createBlock(&multiply.getFilter());
      scalars.clear();
      space.extents = multiply.getFilterExtents();
      AffineExpr offset = space.linearise(space.getPoint(),
                                          computeSuffixProduct(space.extents));
      b.create<plan::YieldOp>(
          evaluate(filter, space.getElement(filter, offset), {}));
    }

    builder.setInsertionPointToEnd(body);
    scalars.clear();
    space.extents = kernel.getExtents();
    point = space.getPixel(op, op.getChannelDim());
    totals[op] = multiply;
  }

  void createKernel() {
    Dims parallel, swept;
    bool isRowwise = false;
    for (int64_t dim : group.order) {
      if (group.shape[dim] == 1)
        continue;
      isRowwise = group.reduced && llvm::is_contained(*group.reduced, dim);
      (isRowwise ? swept : parallel).push_back(dim);
    }
    Dims parallelExtents = pick<int64_t>(group.shape, parallel);
    if (parallel.empty())
      parallelExtents.push_back(1);
    beginKernel(parallelExtents, pick<int64_t>(group.shape, swept), isRowwise);
    point.assign(group.shape.size(), builder.getAffineConstantExpr(0));
    for (auto [i, dim] : llvm::enumerate(parallel))
      point[dim] = builder.getAffineDimExpr(i);
    for (auto [i, dim] : llvm::enumerate(swept))
      point[dim] = builder.getAffineDimExpr(parallelExtents.size() + i);
  }

  MemRefType getBufferType(Value tensor) const {
    bool hasTiles =
        group.sumsTiles(tensor) && llvm::is_contained(outputs, tensor);
    return MemRefType::get(hasTiles
                               ? getTileSumsType(group.product).getNumElements()
                               : plan::getSpan(tensor),
                           elementOf(tensor));
  }

  static bool isReduction(Value member) {
    return member.getDefiningOp<graph::ReduceOp>();
  }

  int64_t countSweepsBefore(Value member) {
    int64_t count = 0;
    Index index =
        isReduction(member) ? point : group.getIndex(member, space, point);
    for (const Anchors::Read &read : anchors.getReads(member, space, index))
      if (auto known = sweepsBefore.find(read.leaf);
          known != sweepsBefore.end())
        count = std::max(count, known->second + isReduction(read.leaf));
    return count;
  }

  /// Builds the members that have `sweeps` sweeps before them.
  void buildAfterSweeps(int64_t sweeps) {
    SmallVector<Value> reductions, ofPoints, ofRows;
    for (Value member : group.members) {
      if (sweepsBefore[member] != sweeps)
        continue;
      if (isReduction(member) && !group.product)
        reductions.push_back(member);
      if (!llvm::is_contained(outputs, member))
        continue;
      bool isSwept =
          group.reduced && !isReduction(member) && group.hasPoints(member);
      (isSwept ? ofPoints : ofRows).push_back(member);
    }
    if (!reductions.empty() || !ofPoints.empty())
      buildSweep(reductions, ofPoints);
    for (Value member : ofRows)
      store(member);
  }

  void buildSweep(ArrayRef<Value> reductions, ArrayRef<Value> stored) {
    SmallVector<Type> types;
    SmallVector<Attribute> kinds;
    for (Value member : reductions) {
      types.push_back(getComputeType(elementOf(member)));
      kinds.push_back(member.getDefiningOp<graph::ReduceOp>().getKindAttr());
    }
    auto sweep = b.create<plan::SweepOp>(types, builder.getArrayAttr(kinds));
    builder.createBlock(&sweep.getBody());
    for (Value member : stored)
      store(member);
    b.create<plan::YieldOp>(llvm::map_to_vector(reductions, [&](Value member) {
      return evaluate(member.getDefiningOp()->getOperand(0), point, {});
    }));
    builder.setInsertionPointToEnd(body);

    hoistRowValues(sweep);
    for (auto entry = scalars.begin(); entry != scalars.end(); ++entry)
      if (entry->second.getParentBlock() != body)
        scalars.erase(entry);
    for (auto [member, total] : llvm::zip(reductions, sweep.getResults()))
      totals[member] = total;
  }

  void hoistRowValues(plan::SweepOp sweep) {
    auto isOutside = [&](Value value) {
      return value.getParentBlock() == body;
    };
    for (Operation &op : llvm::make_early_inc_range(
             sweep.getBody().front().without_terminator())) {
      AffineExpr position = plan::getPosition(&op);
      if (llvm::all_of(op.getOperands(), isOutside) &&
          (!position || plan::getPositionMap(position).getNumDims() <=
                            kernel.getParallel().size()))
        op.moveBefore(sweep);
    }
  }

  void store(Value member) {
    if (group.sumsTiles(member)) {
      b.create<plan::StoreOp>(
          evaluate(member.getDefiningOp()->getOperand(0), point, {}),
          buffers[member],
          plan::getPositionMap(
              space.simplify(getTileSumPosition(group.product))),
          /*sums=*/true);
      return;
    }
    Index index = group.getIndex(member, space, point);
    Value element = b.cast(evaluate(member, index, {}), elementOf(member));
    b.create<plan::StoreOp>(
        element, buffers[member],
        plan::getPositionMap(space.getOffset(member, index)));
  }

  /// The element of `tensor` at `index`. Where `mask` is false the index may be
  /// out of bounds, and the result does not matter.
  Value evaluate(Value tensor, ArrayRef<AffineExpr> index, Value mask) {
    if (Value total = totals.lookup(tensor))
      return total;
    auto key = std::tuple(tensor, asKey(index, space), mask);
    if (Value known = scalars.lookup(key))
      return known;
    bool isInput = anchors.isLeaf(tensor) && !sweepsBefore.contains(tensor);
    Value scalar = isInput ? load(tensor, index, mask)
                           : compute(tensor.getDefiningOp(), index, mask);
    return scalars[key] = scalar;
  }

  Value getBuffer(Value tensor) {
    Value &buffer = buffers[tensor];
    if (!buffer) {
      buffer =
          body->insertArgument(inputs.size(), getBufferType(tensor), b.loc);
      inputs.push_back(tensor);
    }
    return buffer;
  }

  Value load(Value tensor, ArrayRef<AffineExpr> index, Value mask,
             Value shift = {}) {
    return b.widen(b.create<plan::LoadOp>(
        getBuffer(tensor), plan::getPositionMap(space.getOffset(tensor, index)),
        shift, mask));
  }

  Value compute(Operation *op, ArrayRef<AffineExpr> index, Value mask) {
    if (auto concat = dyn_cast<graph::ConcatOp>(op))
      return computeConcat(concat, index, mask);
    if (auto gather = dyn_cast<graph::GatherOp>(op))
      return computeGather(gather, index, mask);
    auto operands =
        llvm::map_to_vector(op->getOpOperands(), [&](OpOperand &operand) {
          return evaluate(operand.get(), space.getOperandIndex(operand, index),
                          mask);
        });
    if (isView(op))
      return operands.front();

    graph::GraphBuilder atOp(builder, op->getLoc());
    if (auto constant = dyn_cast<arith::ConstantOp>(op))
      return buildScalarConstant(atOp, constant);
    if (auto iota = dyn_cast<graph::IotaOp>(op)) {
      Value number = getValue(space.linearise(index, iota.getStrides()));
      return number.getType() == elementOf(iota)
                 ? number
                 : atOp.create<arith::TruncIOp>(elementOf(iota), number);
    }
    return buildScalarOp(atOp, op, operands);
  }

  /// Reads each input that the index can fall in, under a mask of its own.
  Value computeConcat(graph::ConcatOp op, ArrayRef<AffineExpr> index,
                      Value mask) {
    Value result;
    for (OpOperand &input : op->getOpOperands()) {
      Index at = space.getOperandIndex(input, index);
      int64_t extent = shapeOf(input.get())[op.getDim()];
      auto [low, high] = plan::getRange(at[op.getDim()], space.extents);
      if (high < 0 || low >= extent)
        continue;
      if (low >= 0 && high < extent)
        return evaluate(input.get(), at, mask);
      Value isInside = isBelow(getValue(at[op.getDim()]), extent);
      // The load is then in bounds even where the mask is false, so that a
      // rotation's pairs come in whole vectors.
      if (extent == 1)
        at[op.getDim()] = builder.getAffineConstantExpr(0);
      Value element = evaluate(input.get(), at, narrow(mask, isInside));
      result = result ? b.create<arith::SelectOp>(isInside, element, result)
                      : element;
    }
    // Only under a mask that is never true can the index miss every input.
    return result ? result
                  : b.create<arith::ConstantOp>(
                        builder.getZeroAttr(getComputeType(elementOf(op))));
  }

  Value computeGather(graph::GatherOp op, ArrayRef<AffineExpr> index,
                      Value mask) {
    Value chosen =
        evaluate(op.getIndices(),
                 space.getOperandIndex(op.getIndicesMutable(), index), mask);
    if (chosen.getType().isInteger(32))
      chosen = b.create<arith::ExtSIOp>(builder.getI64Type(), chosen);
    Value input = op.getInput();
    Value isInside = isBelow(chosen, shapeOf(input)[op.getDim()]);
    Value stride = b.create<arith::ConstantIntOp>(
        plan::getStrides(input)[op.getDim()], 64);
    Value shift = b.create<arith::MulIOp>(chosen, stride);
    Value element =
        load(input, space.getOperandIndex(op.getInputMutable(), index),
             narrow(mask, isInside), shift);
    if (!isa<FloatType>(element.getType()))
      return element;
    return b.create<arith::SelectOp>(isInside, element,
                                     b.constant(NAN, element));
  }

  /// Compared without sign, a negative index is too large.
  Value isBelow(Value index, int64_t extent) {
    return b.create<arith::CmpIOp>(arith::CmpIPredicate::ult, index,
                                   b.constant(extent, index));
  }

  Value narrow(Value mask, Value condition) {
    return mask ? b.create<arith::AndIOp>(mask, condition) : condition;
  }

  Value getValue(AffineExpr position) {
    return b.create<plan::IndexOp>(plan::getPositionMap(position));
  }

  const Group &group;
  ArrayRef<Value> outputs;
  const Anchors &anchors;
  OpBuilder builder;
  graph::GraphBuilder b;
  IndexSpace space;
  /// The domain's point, in terms of the kernel's dimensions.
  Index point;
  plan::KernelOp kernel;
  Block *body = nullptr;
  SmallVector<Value> inputs;
  DenseMap<Value, Value> buffers, totals;
  DenseMap<Value, int64_t> sweepsBefore;
  DenseMap<std::tuple<Value, AffineMap, Value>, Value> scalars;
};
} // namespace

BuiltKernel suffuse::buildKernel(const Group &group, ArrayRef<Value> outputs,
                                 const Anchors &anchors) {
  return KernelBuilder(group, outputs, anchors).build();
}
