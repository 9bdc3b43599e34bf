//===- NarrowInputs.cpp - Takes constant offsets out of a kernel ----------===//

#include "lib/Fuse/KernelBuilder.h"

using namespace suffuse;

/// The elements from the first that is read to behind the last. Nothing if a
/// position depends on data, or may be outside the buffer.
static std::optional<std::pair<int64_t, int64_t>>
findStretch(plan::KernelOp kernel, BlockArgument buffer) {
  int64_t begin = countOf(buffer), end = 0;
  for (Operation *user : buffer.getUsers()) {
    auto load = dyn_cast<plan::LoadOp>(user);
    if (!load || load.getShift() || load.getMask() ||
        load->getParentOfType<plan::MultiplyOp>())
      return std::nullopt;
    auto [low, high] =
        plan::getRange(plan::getPosition(load), kernel.getExtents());
    begin = std::min(begin, low);
    end = std::max(end, high + 1);
  }
  if (begin < 0 || begin >= end)
    return std::nullopt;
  return {{begin, end}};
}

void suffuse::narrowInputs(plan::KernelOp kernel, MutableArrayRef<Value> inputs,
                           OpBuilder &builder) {
  constexpr int64_t leastShrinking = 4;
  for (auto [input, buffer] :
       llvm::zip(inputs, kernel.getBody().getArguments())) {
    auto stretch = findStretch(kernel, buffer);
    if (!stretch)
      continue;
    // The accesses stay as aligned as they were.
    Type element = elementOf(input);
    int64_t unit = plan::bufferAlignment / getElementBytes(element);
    int64_t begin = stretch->first / unit * unit;
    int64_t end = std::min<int64_t>(llvm::alignTo(stretch->second, unit),
                                    countOf(buffer));
    if ((end - begin) * leastShrinking > countOf(buffer))
      continue;
    for (Operation *load : buffer.getUsers())
      plan::setPosition(load, plan::getPosition(load) - begin);
    buffer.setType(MemRefType::get(end - begin, element));
    input = plan::AliasOp::create(builder, input.getLoc(),
                                  RankedTensorType::get(end - begin, element),
                                  input, begin);
  }
}
