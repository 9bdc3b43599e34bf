//===- MemoryOrder.cpp - The order of a value's dimensions in memory ------===//

#include "dialects/Plan/MemoryOrder.h"

using namespace suffuse;
using namespace suffuse::plan;

/// Each has a list for each result. An empty one means row-major, or no gaps.
static constexpr StringLiteral orderAttrName = "plan.order",
                               stridesAttrName = "plan.strides";

static ArrayRef<int64_t> getList(Value value, StringRef name) {
  auto result = dyn_cast<OpResult>(value);
  auto lists =
      result ? result.getOwner()->getAttrOfType<ArrayAttr>(name) : ArrayAttr();
  if (!lists)
    return {};
  return cast<DenseI64ArrayAttr>(lists[result.getResultNumber()]);
}

static void setList(Value value, StringRef name, ArrayRef<int64_t> list) {
  Operation *op = value.getDefiningOp();
  Builder builder(op->getContext());
  Attribute empty = builder.getDenseI64ArrayAttr({});
  SmallVector<Attribute> lists(op->getNumResults(), empty);
  if (auto existing = op->getAttrOfType<ArrayAttr>(name))
    llvm::copy(existing, lists.begin());
  lists[cast<OpResult>(value).getResultNumber()] =
      builder.getDenseI64ArrayAttr(list);
  if (llvm::count(lists, empty) == std::ssize(lists))
    op->removeAttr(name);
  else
    op->setAttr(name, builder.getArrayAttr(lists));
}

Dims plan::getOrder(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    auto loop = dyn_cast<graph::LoopOp>(argument.getOwner()->getParentOp());
    if (loop && argument != loop.getRow())
      return getOrder(loop.getResult(argument.getArgNumber() - 1));
  }
  ArrayRef<int64_t> order = getList(value, orderAttrName);
  return order.empty() ? dimRange(0, rankOf(value)) : Dims(order);
}

void plan::setOrder(Value value, ArrayRef<int64_t> order) {
  setList(value, orderAttrName,
          llvm::is_sorted(order) ? ArrayRef<int64_t>() : order);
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

Dims plan::getStrides(Value value) {
  ArrayRef<int64_t> strides = getList(value, stridesAttrName);
  return strides.empty() ? getStrides(shapeOf(value), getOrder(value))
                         : Dims(strides);
}

void plan::setStrides(Value value, ArrayRef<int64_t> strides) {
  Dims dense = getStrides(shapeOf(value), getOrder(value)), kept;
  // What a dimension of extent 1 has is arbitrary, and should not stand out.
  if (!areSameStrides(shapeOf(value), strides, dense))
    for (auto [extent, given, own] : llvm::zip(shapeOf(value), strides, dense))
      kept.push_back(extent == 1 ? own : given);
  setList(value, stridesAttrName, kept);
}

void plan::copyPlacement(Value from, Value to) {
  setOrder(to, getOrder(from));
  setStrides(to, getStrides(from));
}

bool plan::areSameStrides(ArrayRef<int64_t> shape, ArrayRef<int64_t> a,
                          ArrayRef<int64_t> b) {
  return llvm::all_of(llvm::seq(shape.size()), [&](size_t dim) {
    return shape[dim] == 1 || a[dim] == b[dim];
  });
}

std::optional<Dims> plan::reshapeStrides(ArrayRef<int64_t> shape,
                                         ArrayRef<int64_t> strides,
                                         ArrayRef<int64_t> newShape) {
  Dims result(newShape.size());
  // A run of evenly spaced elements that the new dimensions have not used up.
  int64_t count = 1, step = 1;
  for (int64_t dim = std::ssize(newShape) - 1; dim >= 0; --dim) {
    for (; count % newShape[dim] != 0;
         shape = shape.drop_back(), strides = strides.drop_back()) {
      if (shape.back() == 1)
        continue;
      if (count == 1)
        step = strides.back();
      else if (strides.back() != count * step)
        return std::nullopt;
      count *= shape.back();
    }
    result[dim] = step;
    step *= newShape[dim];
    count /= newShape[dim];
  }
  return result;
}

static int64_t getSpanOf(ArrayRef<int64_t> shape, ArrayRef<int64_t> strides) {
  int64_t last = 0;
  for (auto [extent, stride] : llvm::zip(shape, strides))
    last += (extent - 1) * stride;
  return last + 1;
}

int64_t plan::getSpan(MemRefType buffer) {
  return getSpanOf(buffer.getShape(), buffer.getStridesAndOffset().first);
}

int64_t plan::getSpan(Value value) {
  if (auto buffer = dyn_cast<MemRefType>(value.getType()))
    return getSpan(buffer);
  return getSpanOf(shapeOf(value), getStrides(value));
}

MemRefType plan::getBufferType(Type element, ArrayRef<int64_t> shape,
                               ArrayRef<int64_t> strides) {
  MemRefLayoutAttrInterface layout;
  if (!llvm::equal(strides, getStrides(shape, dimRange(0, std::ssize(shape)))))
    layout = StridedLayoutAttr::get(element.getContext(), 0, strides);
  return MemRefType::get(shape, element, layout);
}
