//===- ConvTranspose.cpp - A transposed convolution, as plain ones --------===//
//
// The results whose indices are equal modulo the stride are a phase. Each phase
// is a plain convolution with some of the taps, and the phases are interleaved.
// So halos, Winograd's method and the libraries serve it as they are.
//
//===----------------------------------------------------------------------===//

#include "lib/Expand/Gradients/Pullback.h"

#include <numeric>

using namespace suffuse;
using namespace suffuse::graph;

namespace {
/// Along one dimension, neighbouring phases that read the input alike.
struct Phases {
  int64_t count = 0;
  /// Those of each phase in turn, from the earliest input on.
  Dims taps;
  /// How far before its own position the earliest input lies.
  int64_t reach = 0;

  int64_t countTaps() const { return std::ssize(taps) / count; }
};

/// One spatial dimension. A coarse index counts strides of the padded result.
struct Axis {
  SmallVector<Phases> phases;
  int64_t dilation, firstCoarse, coarseCount;
};

class TransposeBuilder {
public:
  TransposeBuilder(GraphBuilder &b, Value input, Value filter, Value bias,
                   const ConvGeometry &geometry, ArrayRef<int64_t> shape)
      : b(b), input(input), filter(filter), bias(bias), geometry(geometry),
        shape(shape) {
    for (auto [i, stride] : llvm::enumerate(geometry.strides)) {
      int64_t dilation = geometry.dilations[i], low = geometry.padLow[i];
      axes.push_back({findPhases(shapeOf(filter)[i + 2], stride, dilation),
                      dilation / std::gcd(stride, dilation), low / stride,
                      countParts(low + shape[i + 2], stride) - low / stride});
    }
  }

  Value build() {
    SmallVector<const Phases *> chosen;
    Value result = join(chosen);
    Dims order = {0, 1}, fine(shape.take_front(2));
    for (auto [i, axis] : llvm::enumerate(axes)) {
      int64_t phaseDim = 2 + i;
      order.append({phaseDim + std::ssize(axes), phaseDim});
      fine.push_back(axis.coarseCount * geometry.strides[i]);
    }
    result = b.reshape(b.transpose(result, order), fine);
    for (auto [i, stride] : llvm::enumerate(geometry.strides))
      result =
          b.narrow(result, 2 + i, geometry.padLow[i] % stride, shape[2 + i]);
    return result;
  }

private:
  /// Filling up a phase with taps of zero would carry a NaN beyond its window.
  static SmallVector<Phases> findPhases(int64_t size, int64_t stride,
                                        int64_t dilation) {
    std::vector<Dims> byPhase(stride);
    for (int64_t tap = size - 1; tap >= 0; --tap)
      byPhase[tap * dilation % stride].push_back(tap);
    SmallVector<Phases> all;
    for (const Dims &taps : byPhase) {
      int64_t reach = taps.empty() ? 0 : taps.front() * dilation / stride;
      if (all.empty() || all.back().countTaps() != std::ssize(taps) ||
          all.back().reach != reach)
        all.push_back({.reach = reach});
      ++all.back().count;
      all.back().taps.append(taps);
    }
    return all;
  }

  /// Gives [batch, channels, phases..., coarse...].
  Value join(SmallVector<const Phases *> &chosen) {
    if (chosen.size() == axes.size())
      return convolve(chosen);
    SmallVector<Value> parts;
    for (const Phases &phases : axes[chosen.size()].phases) {
      chosen.push_back(&phases);
      parts.push_back(join(chosen));
      chosen.pop_back();
    }
    return b.concat(parts, 2 + std::ssize(chosen));
  }

  /// From [inputs, outputs of a group, ...] to
  /// [outputs * phases, inputs of a group, ...].
  Value buildFilter(ArrayRef<const Phases *> chosen) {
    Value taps = filter;
    int64_t outputs = shapeOf(filter)[1], groups = shape[1] / outputs;
    Dims apart = {groups, shapeOf(filter)[0] / groups, outputs};
    Dims order = {0, 2}, last = {1}, joined = {shape[1], apart[1]};
    for (auto [i, phases] : llvm::enumerate(chosen)) {
      if (phases->taps != dimRange(0, shapeOf(filter)[2 + i]))
        taps = b.gather(taps, 2 + i, phases->taps);
      order.push_back(std::ssize(apart));
      last.push_back(order.back() + 1);
      apart.append({phases->count, phases->countTaps()});
      joined[0] *= phases->count;
      joined.push_back(phases->countTaps());
    }
    order.append(last);
    return b.reshape(b.transpose(b.reshape(taps, apart), order), joined);
  }

  Value convolve(ArrayRef<const Phases *> chosen) {
    Dims wanted(shape.take_front(2)), low, high, dilations;
    for (const Phases *phases : chosen)
      wanted.push_back(phases->count);
    for (const Axis &axis : axes)
      wanted.push_back(axis.coarseCount);

    Value read = input;
    Dims convolved = {shape[0],
                      product(ArrayRef(wanted).slice(1, 1 + axes.size()))};
    for (auto [i, axis, phases] : llvm::enumerate(axes, chosen)) {
      int64_t begin = axis.firstCoarse - phases->reach;
      int64_t end =
          begin + axis.coarseCount + (phases->countTaps() - 1) * axis.dilation;
      int64_t first = std::max<int64_t>(begin, 0);
      int64_t stop = std::min(end, shapeOf(input)[2 + i]);
      if (phases->taps.empty() || first >= stop)
        return bias ? b.broadcast(bias, wanted, 1)
                    : b.zeros(elementOf(input), wanted);
      read = b.narrow(read, 2 + i, first, stop - first);
      low.push_back(first - begin);
      high.push_back(end - stop);
      dilations.push_back(axis.dilation);
      convolved.push_back(axis.coarseCount);
    }
    Value taps = buildFilter(chosen), repeated;
    if (bias)
      repeated = b.reshape(b.spread(bias, {shape[1], convolved[1] / shape[1]}),
                           convolved[1]);
    auto list = [&](ArrayRef<int64_t> values) {
      return b.builder.getDenseI64ArrayAttr(values);
    };
    return b.reshape(b.create<ConvOp>(typeOf(input).clone(convolved), read,
                                      taps, repeated, nullptr, list(dilations),
                                      list(low), list(high)),
                     wanted);
  }

  GraphBuilder &b;
  Value input, filter, bias;
  const ConvGeometry &geometry;
  ArrayRef<int64_t> shape;
  SmallVector<Axis> axes;
};
} // namespace

Value suffuse::buildConvTranspose(GraphBuilder &b, Value input, Value filter,
                                  Value bias, const ConvGeometry &geometry,
                                  ArrayRef<int64_t> shape) {
  return TransposeBuilder(b, input, filter, bias, geometry, shape).build();
}
