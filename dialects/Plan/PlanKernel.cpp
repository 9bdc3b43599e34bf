//===- PlanKernel.cpp - The description of a kernel -----------------------===//

#include "dialects/Plan/MemoryOrder.h"
#include "dialects/Plan/Position.h"
#include "dialects/Plan/Winograd.h"

using namespace suffuse;
using namespace suffuse::plan;

static SmallVector<MemRefType> flatten(ArrayRef<MemRefType> types) {
  return llvm::map_to_vector(types, [](MemRefType type) {
    return MemRefType::get(getSpan(type), type.getElementType());
  });
}

static SmallVector<MemRefType> flattenListed(ArrayAttr types) {
  return flatten(llvm::map_to_vector(types.getAsValueRange<TypeAttr>(),
                                     llvm::CastTo<MemRefType>));
}

static int64_t countWholeBuffers(KernelOpInterface kernel) {
  int64_t bytes = 0;
  for (MemRefType type : kernel.getBufferTypes())
    bytes += type.getNumElements() * getElementBytes(type.getElementType());
  return bytes;
}

SmallVector<MemRefType> AttentionOp::getBufferTypes() {
  SmallVector<MemRefType> types = {getQuery(), getKey(), getValue()};
  if (getMask())
    types.push_back(*getMask());
  if (getUpto())
    types.push_back(MemRefType::get(getQuery().getDimSize(2),
                                    IntegerType::get(getContext(), 64)));
  if (getState())
    types.push_back(*getState());
  types.push_back(getOutput());
  if (getLogSumExp())
    types.push_back(MemRefType::get(getQuery().getShape().drop_back(),
                                    Float32Type::get(getContext())));
  return flatten(types);
}

int64_t AttentionOp::countWritten() { return 1 + getLogSumExp(); }
int64_t AttentionOp::countBytes() { return countWholeBuffers(*this); }

int64_t AttentionOp::countFlops() {
  return 2 * getKey().getDimSize(2) *
         product(getQuery().getShape().drop_back()) *
         (getQuery().getDimSize(3) + getValueDepth());
}

SmallVector<MemRefType> AttentionGradOp::getBufferTypes() {
  return flattenListed(getBuffers());
}

int64_t AttentionGradOp::countWritten() { return 3; }
int64_t AttentionGradOp::countBytes() { return countWholeBuffers(*this); }

/// Three products have the depth of the keys, and two that of the values.
int64_t AttentionGradOp::countFlops() {
  MemRefType key = getBuffer(1), value = getBuffer(2);
  return 2 * key.getDimSize(2) * product(getBuffer(0).getShape().drop_back()) *
         (3 * key.getDimSize(3) + 2 * value.getDimSize(3));
}

SmallVector<MemRefType> ContractionOp::getBufferTypes() {
  return flattenListed(getBuffers());
}

int64_t ContractionOp::countWritten() { return 1; }
int64_t ContractionOp::countBytes() { return countWholeBuffers(*this); }

int64_t ContractionOp::countTerms() {
  return isMatmul() ? getBuffer(0).getShape().back()
                    : product(getBuffer(1).getShape().drop_front());
}

int64_t ContractionOp::countFlops() {
  return 2 * getOutput().getNumElements() * countTerms();
}

SmallVector<MemRefType> FilterGradOp::getBufferTypes() {
  int64_t filter = getExtents()[4] * product(getWindow()) *
                   (getInputExtents()[4] / getGroups());
  return llvm::map_to_vector(
      Dims{product(getExtents()), product(getInputExtents()),
           filter * static_cast<int64_t>(getParts())},
      [&](int64_t count) {
        return MemRefType::get(count, Float32Type::get(getContext()));
      });
}

int64_t FilterGradOp::countWritten() { return 1; }
int64_t FilterGradOp::countBytes() { return countWholeBuffers(*this); }

int64_t FilterGradOp::countFlops() {
  return 2 * product(getExtents()) * product(getWindow()) *
         (getInputExtents()[4] / getGroups());
}

SmallVector<MemRefType> ScatterOp::getBufferTypes() {
  MemRefType input = getInput();
  Dims updates(input.getShape());
  updates[1] = countUpdates();
  return flatten({input, getIndices(),
                  MemRefType::get(updates, input.getElementType()), input});
}

int64_t ScatterOp::countWritten() { return 1; }
int64_t ScatterOp::countFlops() { return 0; }
int64_t ScatterOp::countBytes() { return countWholeBuffers(*this); }

SmallVector<MemRefType> KernelOp::getBufferTypes() {
  return llvm::map_to_vector(getBody().getArgumentTypes(),
                             llvm::CastTo<MemRefType>);
}

int64_t KernelOp::countWritten() {
  return llvm::count_if(getBody().getArguments(), [](Value buffer) {
    return llvm::any_of(buffer.getUsers(), llvm::IsaPred<StoreOp>);
  });
}

int64_t KernelOp::countFlops() {
  auto products = getOps<MultiplyOp>();
  return products.empty() ? 0 : (*products.begin()).countFlops();
}

/// An access reaches at most one element for each point that it tells apart.
int64_t KernelOp::countBytes() {
  if (countFlops() > 0)
    return countWholeBuffers(*this);
  Dims extents = getExtents();
  int64_t bytes = 0;
  for (Value buffer : getBody().getArguments()) {
    DenseSet<AffineExpr> seen;
    int64_t reached = 0;
    for (Operation *access : buffer.getUsers()) {
      auto load = dyn_cast<LoadOp>(access);
      bool isGather = load && load.getShift();
      AffineExpr position = getPosition(access);
      int64_t points = seen.insert(position).second || isGather;
      for (auto [dim, extent] : llvm::enumerate(extents))
        points *= isGather || position.isFunctionOfDim(dim) ? extent : 1;
      reached += points;
    }
    auto type = cast<MemRefType>(buffer.getType());
    bytes += std::min(reached, type.getNumElements()) *
             getElementBytes(type.getElementType());
  }
  return bytes;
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

bool SweepOp::hasFixedOrder() {
  return graph::isExact(*this) &&
         llvm::any_of(getResults(), [&](OpResult total) {
           return isa<FloatType>(total.getType()) &&
                  getKind(total.getResultNumber()) == graph::Reduction::Sum;
         });
}

LogicalResult SweepOp::verifyRegions() {
  if (getKinds().size() != getNumResults() ||
      getBody().front().back().getOperandTypes() != getResultTypes())
    return emitOpError("expects to yield one term for each result");
  for (unsigned i = 0; i < getNumResults(); ++i)
    if (getKind(i) == graph::Reduction::Mean || graph::mergesLists(getKind(i)))
      return emitOpError("reduces only by sum, max or min");
  return success();
}

int64_t plan::countFactorsOfWord(Type factorType, graph::TargetAttr target) {
  if (!factorType)
    return 1;
  return factorType.isInteger() && target.getInt8Dots() ? 4 : 2;
}

bool ProductOp::rereadsInput() {
  if (product(getWindow()) == 1)
    return getTile()[2] < getExtents()[4];
  // Memory that outgrows the caches costs as much as computing it once more.
  constexpr int64_t cachedElements = 1 << 18;
  int64_t reads = getWindow()[0] * countParts(getExtents()[4], getTile()[2]),
          pixels = 1;
  for (int64_t dim : {1, 2}) {
    int64_t length = getTile()[dim - 1] * getStrides()[dim];
    reads *= length - getStrides()[dim] + getWindow()[dim];
    pixels *= length;
  }
  return countOf(getInput()) < cachedElements || reads > 2 * pixels;
}

int64_t MultiplyOp::countFlops() {
  return 2 * product(getParentOp().getParallel()) * product(getWindow()) *
         getInputExtents()[4];
}

Dims MultiplyOp::getFilterExtents() {
  ArrayRef<int64_t> extents = getParentOp().getParallel();
  int64_t rows = getInputExtents()[4] * product(getWindow());
  int64_t columns = extents[4];
  if (getTransposed())
    std::swap(rows, columns);
  return {1, 1, 1, rows * (getBatched() ? extents[0] : 1), columns};
}

LogicalResult MultiplyOp::verify() {
  KernelOp kernel = getParentOp();
  if ((*this)->getPrevNode() || kernel.getParallel().size() != 5 ||
      !kernel.getSwept().empty())
    return emitOpError("must begin a kernel of five parallel dimensions");
  if (getInputExtents().size() != 5 || getRegisters().size() != 2 ||
      !llvm::all_equal({size_t{3}, getWindow().size(), getStrides().size(),
                        getDilations().size(), getPadLow().size(),
                        getPhase().size(), getTile().size()}))
    return emitOpError("has a list of the wrong length");
  Winograd winograd{static_cast<int64_t>(getWinograd()), getWindow()[2]};
  int64_t side = winograd.getSide();
  if (winograd &&
      !llvm::is_contained<std::pair<int64_t, int64_t>>(
          {{4, 3}, {6, 2}, {6, 3}}, std::pair(winograd.points, winograd.taps)))
    return emitOpError("expects 4 points for 3 taps, or 6 for 2 or 3");
  if (getFactorType() && (getPacked() || product(getWindow()) > 1))
    return emitOpError("has narrow factors only in a plain filter of one tap");
  int64_t rows = getTile()[1] / side * (winograd ? getTile()[0] / side : 1);
  if (*llvm::min_element(getRegisters()) < 1 || rows % getRegisters()[0] != 0 ||
      getTile()[2] % getRegisters()[1] != 0)
    return emitOpError("expects the registers to divide the tile");
  if (getPacked() != bool(getPackedFilter()) ||
      getFilter().empty() != (getPacked() && !getWinograd()))
    return emitOpError("needs the filter in each form that it reads");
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

LogicalResult StoreOp::verify() {
  if (getSums() && !(isa<MultiplyOp>((*this)->getBlock()->front()) &&
                     getValue().getType().isF64()))
    return emitOpError("sums only the f64 values of a product's epilogue");
  return verifyPosition(*this, getPosition());
}
