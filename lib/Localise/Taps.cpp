//===- Taps.cpp - A convolution, one tap at a time ------------------------===//

#include "lib/Localise/Taps.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace suffuse;
using namespace suffuse::graph;

Value suffuse::repeatChannels(GraphBuilder &b, Value value, int64_t count) {
  Dims shape(shapeOf(value));
  shape[1] = count;
  return b.builder.createOrFold<ResizeOp>(b.loc, typeOf(value).clone(shape),
                                          value, nullptr, nullptr, nullptr);
}

Value suffuse::padInput(GraphBuilder &b, Value input,
                        const ConvGeometry &geometry) {
  for (auto [i, low, high] : llvm::enumerate(geometry.padLow, geometry.padHigh))
    input = b.pad(input, i + 2, low, high);
  return input;
}

Value suffuse::takeTap(GraphBuilder &b, Value padded,
                       const ConvGeometry &geometry, ArrayRef<int64_t> window,
                       int64_t tap, Value convolved) {
  for (auto [i, index] :
       llvm::enumerate(delinearize(tap, computeSuffixProduct(window))))
    padded = b.narrow(padded, i + 2, index * geometry.dilations[i],
                      shapeOf(convolved)[i + 2], geometry.strides[i]);
  return padded;
}
