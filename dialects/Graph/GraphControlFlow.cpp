//===- GraphControlFlow.cpp - Constraints of the rolled loop --------------===//

#include "dialects/Graph/Graph.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/PatternMatch.h"

using namespace suffuse;
using namespace suffuse::graph;

static LogicalResult verifyYield(Operation *op, Region &region,
                                 TypeRange expected) {
  Block &body = region.front();
  auto yield = body.empty() ? YieldOp() : dyn_cast<YieldOp>(body.back());
  if (yield && yield.getOperandTypes() == expected)
    return success();
  return op->emitOpError("expects its region to yield (") << expected << ")";
}

static LogicalResult verifyRow(Operation *op, Value table, Type row) {
  auto source = table.getDefiningOp<TableOp>();
  if (!source || !source.getBody().hasOneBlock() ||
      source.getBody().front().empty())
    return op->emitOpError("needs its table straight from a 'graph.table'");
  int64_t columns = source.getBody().front().back().getNumOperands();
  auto tensor = dyn_cast<RankedTensorType>(row);
  if (tensor && tensor.getShape() == ArrayRef(columns) &&
      tensor.getElementType().isF64())
    return success();
  return op->emitOpError("expects a row of ")
         << columns << " f64 coefficients, but got " << row;
}

LogicalResult TableOp::verifyRegions() {
  if (getStepsAttr().getInt() < 1)
    return emitOpError("needs at least one step, but got ")
           << getStepsAttr().getInt();
  Builder builder(getContext());
  SmallVector<Type> arguments(2, builder.getI64Type());
  for (Value input : getInputs())
    arguments.push_back(typeOf(input).dropEncoding());
  if (TypeRange(getBody().getArguments()) != TypeRange(arguments))
    return emitOpError("expects its body to take (") << arguments << ")";
  size_t columns = std::max(1U, getBody().front().back().getNumOperands());
  return verifyYield(*this, getBody(),
                     SmallVector<Type>(columns, builder.getF64Type()));
}

LogicalResult FirstRowsOp::verify() {
  return verifyRow(*this, getTable(), getType().clone(getType().getDimSize(1)));
}

LogicalResult LoopOp::verify() {
  if (getBody().getNumArguments() == 0 ||
      TypeRange(getCarried()) != getResultTypes() ||
      getInits().getTypes() != getResultTypes())
    return emitOpError("expects to take, carry and return the same types");
  if (failed(verifyRow(*this, getTable(), getRow().getType())))
    return failure();
  return verifyYield(*this, getBody(), getResultTypes());
}

OperandRange LoopOp::getEntrySuccessorOperands(RegionSuccessor) {
  return getInits();
}

/// A table has at least one row.
void LoopOp::getSuccessorRegions(RegionBranchPoint point,
                                 SmallVectorImpl<RegionSuccessor> &regions) {
  regions.emplace_back(&getBody(), getCarried());
  if (!point.isParent())
    regions.emplace_back(getOperation(), getResults());
}

SmallVector<Region *> LoopOp::getLoopRegions() { return {&getBody()}; }
Block::BlockArgListType LoopOp::getRegionIterArgs() { return getCarried(); }
std::optional<ResultRange> LoopOp::getLoopResults() { return getResults(); }

std::optional<MutableArrayRef<OpOperand>> LoopOp::getYieldedValuesMutable() {
  return getYield()->getOpOperands();
}

static LogicalResult verifyColumn(Operation *op, IntegerAttr column) {
  auto loop = op->getParentOfType<LoopOp>();
  RankedTensorType row;
  if (loop && loop.getBody().getNumArguments() > 0)
    row = dyn_cast<RankedTensorType>(loop.getRow().getType());
  if (row && row.hasStaticShape() && column.getInt() >= 0 &&
      column.getInt() < row.getNumElements())
    return success();
  return op->emitOpError("must stand in a loop whose row has column ")
         << column.getInt();
}

static LogicalResult verifyPiece(Operation *op, Value whole, Value piece,
                                 int64_t run) {
  if (run > 0 && rankOf(whole) > 0 && rankOf(piece) > 0 && countOf(whole) > 0 &&
      shapeOf(whole).drop_front() == shapeOf(piece).drop_front() &&
      shapeOf(piece)[0] % countRuns(whole, run) == 0)
    return success();
  return op->emitOpError("cannot fit ")
         << piece.getType() << " to runs of " << run << " rows of "
         << whole.getType();
}

LogicalResult TakeRowsOp::verify() {
  return verifyPiece(*this, getWhole(), getPiece(), getRunAttr().getInt());
}

LogicalResult PutRowsOp::verify() {
  if (failed(verifyColumn(*this, getColumnAttr())))
    return failure();
  return verifyPiece(*this, getWhole(), getPiece(), getRunAttr().getInt());
}

LogicalResult CheckOp::verify() {
  if (getMessage().count("{}") != getShown().size())
    return emitOpError("needs a {} in its message for each of ")
           << getShown().size() << " values";
  for (Value shown : getShown())
    if (shapeOf(shown) != shapeOf(getHolds()))
      return emitOpError("expects operands of one shape");
  return success();
}

LogicalResult IfOp::verify() {
  if (getColumn().has_value() == static_cast<bool>(getPredicate()))
    return emitOpError("needs either a predicate or a column");
  if (getColumn() && failed(verifyColumn(*this, getColumnAttr())))
    return failure();
  return success(
      succeeded(verifyYield(*this, getThenBody(), getResultTypes())) &&
      succeeded(verifyYield(*this, getElseBody(), getResultTypes())));
}

LogicalResult IfOp::canonicalize(IfOp op, PatternRewriter &rewriter) {
  if (!op.getPredicate())
    return failure();
  if (APInt known; matchPattern(op.getPredicate(), m_ConstantInt(&known))) {
    Block &taken = op->getRegion(known.isZero()).front();
    Operation *yield = taken.getTerminator();
    rewriter.inlineBlockBefore(&taken, op);
    rewriter.replaceOp(op, yield->getOperands());
    rewriter.eraseOp(yield);
    return success();
  }
  BitVector unused(op.getNumResults());
  for (OpResult result : op.getResults())
    unused[result.getResultNumber()] = result.use_empty();
  if (unused.none())
    return failure();
  for (Region &side : op->getRegions()) {
    Operation *yield = side.front().getTerminator();
    rewriter.modifyOpInPlace(yield, [&] { yield->eraseOperands(unused); });
  }
  rewriter.eraseOpResults(op, unused);
  return success();
}

void IfOp::getSuccessorRegions(RegionBranchPoint point,
                               SmallVectorImpl<RegionSuccessor> &regions) {
  if (point.isParent())
    regions.append(
        {RegionSuccessor(&getThenBody()), RegionSuccessor(&getElseBody())});
  else
    regions.emplace_back(getOperation(), getResults());
}
