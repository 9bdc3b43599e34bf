//===- PlanKernel.cpp - The description of a kernel -----------------------===//

#include "dialects/Plan/Plan.h"

using namespace suffuse;
using namespace suffuse::plan;

static SmallVector<MemRefType> getShapedTypes(AttentionOp op) {
  SmallVector<MemRefType> types = {op.getQuery(), op.getKey(), op.getValue()};
  if (op.getMask())
    types.push_back(*op.getMask());
  if (op.getUpto())
    types.push_back(MemRefType::get(op.getQuery().getDimSize(2),
                                    IntegerType::get(op.getContext(), 64)));
  if (op.getState())
    types.push_back(*op.getState());
  types.push_back(op.getOutput());
  return types;
}

static SmallVector<MemRefType> getShapedTypes(ScatterOp op) {
  MemRefType input = op.getInput();
  Dims updates(input.getShape());
  updates[1] = op.countUpdates();
  return {input, op.getIndices(),
          MemRefType::get(updates, input.getElementType()), input};
}

SmallVector<MemRefType> plan::getBufferTypes(Operation *kernel) {
  if (isa<KernelOp>(kernel))
    return llvm::map_to_vector(kernel->getRegion(0).getArgumentTypes(),
                               llvm::CastTo<MemRefType>);
  auto scatter = dyn_cast<ScatterOp>(kernel);
  SmallVector<MemRefType> types =
      scatter ? getShapedTypes(scatter)
              : getShapedTypes(cast<AttentionOp>(kernel));
  for (MemRefType &type : types)
    type = MemRefType::get(type.getNumElements(), type.getElementType());
  return types;
}

Dims KernelOp::getExtents() {
  Dims extents(getParallel());
  llvm::append_range(extents, getSwept());
  return extents;
}

int64_t KernelOp::getContiguousDim() {
  return std::ssize(getRowwise() ? getExtents() : getParallel()) - 1;
}

LogicalResult KernelOp::verify() {
  if (llvm::any_of(getExtents(), [](int64_t extent) { return extent < 1; }))
    return emitOpError("expects positive extents");
  if (!llvm::all_of(getBody().getArgumentTypes(), llvm::IsaPred<MemRefType>))
    return emitOpError("takes only buffers");
  if ((getRowwise() ? getSwept() : getParallel()).empty())
    return emitOpError("has no dimension along which memory is contiguous");
  return success();
}

graph::Reduction SweepOp::getKind(unsigned result) {
  return cast<graph::ReductionAttr>(getKinds()[result]).getValue();
}

LogicalResult SweepOp::verifyRegions() {
  if (getKinds().size() != getNumResults() ||
      getBody().front().back().getOperandTypes() != getResultTypes())
    return emitOpError("expects to yield one term for each result");
  for (unsigned i = 0; i < getNumResults(); ++i)
    if (getKind(i) == graph::Reduction::Mean ||
        getKind(i) == graph::Reduction::Moments)
      return emitOpError("reduces only by sum, max or min");
  return success();
}

bool ProductOp::rereadsInput() {
  return product(getWindow()) > 1 || getTile()[2] < getExtents()[4];
}

int64_t MultiplyOp::countFlops() {
  return 2 * product(getParentOp().getParallel()) * product(getWindow()) *
         getInputExtents()[4];
}

LogicalResult MultiplyOp::verify() {
  KernelOp kernel = getParentOp();
  if ((*this)->getPrevNode() || kernel.getParallel().size() != 5 ||
      !kernel.getSwept().empty())
    return emitOpError("must begin a kernel of five parallel dimensions");
  if (getInputExtents().size() != 5 || getRegisters().size() != 2 ||
      !llvm::all_equal({size_t{3}, getWindow().size(), getStrides().size(),
                        getDilations().size(), getPadLow().size(),
                        getTile().size()}))
    return emitOpError("has a list of the wrong length");
  int64_t rows = getWinograd() ? getTile()[0] * getTile()[1] / 4 : getTile()[1];
  if (*llvm::min_element(getRegisters()) < 1 || rows % getRegisters()[0] != 0 ||
      getTile()[2] % getRegisters()[1] != 0)
    return emitOpError("expects the registers to divide the tile");
  if (getWinograd() != bool(getTaps()))
    return emitOpError("takes taps exactly if it uses Winograd's method");
  return success();
}

static LogicalResult verifyPosition(Operation *op, AffineMap position) {
  auto kernel = op->getParentOfType<KernelOp>();
  if (!kernel)
    return op->emitOpError("must stand inside a kernel");
  if (position.getNumResults() != 1 || position.getNumSymbols() != 0)
    return op->emitOpError("expects one expression, with no symbols");
  size_t visible = isa<SweepOp>(op->getParentOp())
                       ? kernel.getExtents().size()
                       : kernel.getParallel().size();
  if (position.getNumDims() > visible)
    return op->emitOpError("uses d")
           << position.getNumDims() - 1 << ", which has no value here";
  return success();
}

LogicalResult IndexOp::verify() { return verifyPosition(*this, getPosition()); }
LogicalResult LoadOp::verify() { return verifyPosition(*this, getPosition()); }
LogicalResult StoreOp::verify() { return verifyPosition(*this, getPosition()); }
