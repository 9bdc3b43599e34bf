//===- MemoryOrder.cpp - The order of a value's dimensions in memory ------===//

#include "dialects/Plan/MemoryOrder.h"

using namespace suffuse;
using namespace suffuse::plan;

/// One list for each result, of which an empty one means row-major.
static constexpr StringLiteral orderAttrName = "plan.order";

Dims plan::getOrder(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    auto loop = dyn_cast<graph::LoopOp>(argument.getOwner()->getParentOp());
    if (loop && argument != loop.getRow())
      return getOrder(loop.getResult(argument.getArgNumber() - 1));
  } else if (auto orders = value.getDefiningOp()->getAttrOfType<ArrayAttr>(
                 orderAttrName)) {
    ArrayRef<int64_t> order = cast<DenseI64ArrayAttr>(
        orders[cast<OpResult>(value).getResultNumber()]);
    if (!order.empty())
      return Dims(order);
  }
  return dimRange(0, rankOf(value));
}

void plan::setOrder(Value value, ArrayRef<int64_t> order) {
  Operation *op = value.getDefiningOp();
  Builder builder(op->getContext());
  Attribute rowMajor = builder.getDenseI64ArrayAttr({});
  SmallVector<Attribute> orders(op->getNumResults(), rowMajor);
  if (auto existing = op->getAttrOfType<ArrayAttr>(orderAttrName))
    llvm::copy(existing, orders.begin());
  orders[cast<OpResult>(value).getResultNumber()] =
      llvm::is_sorted(order) ? rowMajor : builder.getDenseI64ArrayAttr(order);
  if (llvm::count(orders, rowMajor) == std::ssize(orders))
    op->removeAttr(orderAttrName);
  else
    op->setAttr(orderAttrName, builder.getArrayAttr(orders));
}

Dims plan::getChannelsLast(int64_t rank) {
  Dims order = dimRange(0, rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Dims plan::dropDims(ArrayRef<int64_t> order, ArrayRef<int64_t> dims) {
  Dims kept = otherDims(std::ssize(order), dims), remaining;
  for (int64_t dim : order)
    if (auto *found = llvm::find(kept, dim); found != kept.end())
      remaining.push_back(found - kept.begin());
  return remaining;
}

bool plan::isSameOrder(ArrayRef<int64_t> shape, ArrayRef<int64_t> a,
                       ArrayRef<int64_t> b) {
  auto matters = [&](int64_t dim) { return shape[dim] != 1; };
  return llvm::equal(llvm::make_filter_range(a, matters),
                     llvm::make_filter_range(b, matters));
}

Dims plan::getStrides(ArrayRef<int64_t> shape, ArrayRef<int64_t> order) {
  Dims strides(shape.size());
  int64_t stride = 1;
  for (int64_t dim : llvm::reverse(order)) {
    strides[dim] = stride;
    stride *= shape[dim];
  }
  return strides;
}

MemRefType plan::getBufferType(Type element, ArrayRef<int64_t> shape,
                               ArrayRef<int64_t> order) {
  MemRefLayoutAttrInterface layout;
  if (!llvm::is_sorted(order))
    layout = StridedLayoutAttr::get(element.getContext(), 0,
                                    getStrides(shape, order));
  return MemRefType::get(shape, element, layout);
}
