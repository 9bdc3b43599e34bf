//===- ProductTiling.cpp - How a CPU kernel cuts up a product -------------===//
//
// Tries every tiling of a small family, and estimates the cycles of each. A
// large tile copies its input and reads its filter less often; a small one
// wastes less at the edges, and leaves tasks for more threads.
//
//===----------------------------------------------------------------------===//

#include "lib/Fuse/ProductTiling.h"
#include "dialects/Plan/Plan.h"
#include "lib/Support/Limits.h"

#include <cmath>

using namespace suffuse;

/// Scratch memory is on the stack, and should stay in a core's own cache.
static constexpr int64_t maxScratchBytes = kernelStackBytes / 2;
/// Winograd's method works on a part of it at a time.
static constexpr int64_t maxWinogradBytes = kernelStackBytes * 3 / 4;
static constexpr int64_t maxPixels = 512, maxPanels = 16;
/// The threads that a product of any size should be able to keep busy.
static constexpr int64_t expectedThreads = 4;
/// A product of fewer cycles is not worth waking them for.
static constexpr double parallelCycles = 30000;

Dims suffuse::toThree(ArrayRef<int64_t> values, int64_t fill) {
  Dims three(3 - values.size(), fill);
  llvm::append_range(three, values);
  return three;
}

Dims suffuse::getPointwiseExtents(Value value, int64_t channelDim) {
  int64_t channels = shapeOf(value)[channelDim];
  return {1, 1, 1, countOf(value) / channels, channels};
}

ProductShape suffuse::describeConvolution(Value input, Value output,
                                          ArrayRef<int64_t> filter,
                                          const graph::ConvGeometry &geometry) {
  bool isPadded = llvm::any_of(
      llvm::concat<const int64_t>(geometry.padLow, geometry.padHigh),
      std::identity());
  if (product(filter.drop_front(2)) == 1 && product(geometry.strides) == 1 &&
      !isPadded)
    return {getPointwiseExtents(input, 1), getPointwiseExtents(output, 1)};
  auto getExtents = [](Value value) {
    Dims extents = toThree(shapeOf(value).drop_front(2), 1);
    extents.insert(extents.begin(), shapeOf(value)[0]);
    extents.push_back(shapeOf(value)[1]);
    return extents;
  };
  ProductShape shape{getExtents(input),
                     getExtents(output),
                     toThree(filter.drop_front(2), 1),
                     toThree(geometry.strides, 1),
                     toThree(geometry.dilations, 1),
                     toThree(geometry.padLow, 0)};
  for (auto [taps, dilation] : llvm::zip(shape.window, shape.dilations))
    dilation = taps == 1 ? 1 : dilation;
  return shape;
}

namespace {
class Tiler {
public:
  Tiler(const ProductShape &shape, unsigned vectorBits)
      : shape(shape), lanes(vectorBits / 32),
        accumulators(vectorBits == 256 ? 12 : 24),
        height(
            countParts(shape.output[2] + shape.phase[1], shape.dilations[1])),
        width(countParts(shape.output[3] + shape.phase[2], shape.dilations[2])),
        edge(shape.winograd.getSide()), planes(shape.winograd.countPlanes()),
        inputs(shape.input[4] / shape.factorsOfWord) {
    int64_t chunks = countParts(inputs, shape.longestChunk);
    chunk =
        chunks == 1 ? inputs : llvm::alignTo(countParts(inputs, chunks), 16);
  }

  std::optional<ProductTiling> run() {
    for (int64_t vectors = accumulators / 6; vectors > 0; vectors /= 2) {
      int64_t columns = vectors * lanes;
      int64_t panels = countParts(shape.output[4], columns);
      // Twelve sums hide all latency, and more would only add addresses.
      int64_t most = std::min<int64_t>(accumulators / vectors, 12);
      for (int64_t pixels = most; pixels > 0; --pixels)
        for (int64_t count = 1; count <= std::min<int64_t>(panels, maxPanels);
             ++count)
          tryTiles({0, 0, count * columns, pixels, columns,
                    chunk * shape.factorsOfWord});
    }
    return best;
  }

private:
  void tryTiles(ProductTiling tiling) {
    for (int64_t rows : {1, 2, 3, 4, 6, 8, 12, 16}) {
      tiling.height = rows * edge;
      if (rows > 1 && tiling.height >= 2 * height)
        return;
      int64_t pixels = tiling.registerPixels;
      int64_t step =
          shape.winograd ? edge * pixels / std::gcd(pixels, rows) : pixels;
      for (tiling.width = step;
           tiling.width < width + step &&
           (shape.winograd || tiling.width * tiling.height <= maxPixels) &&
           countScratchBytes(tiling) <=
               (shape.winograd ? maxWinogradBytes : maxScratchBytes);
           tiling.width += step) {
        double cycles = estimate(tiling);
        if (!best || cycles < bestCycles)
          std::tie(best, bestCycles) = std::pair(tiling, cycles);
      }
    }
  }

  int64_t countPatchPixels(const ProductTiling &tiling) const {
    return ((tiling.height - 1) * shape.strides[1] + shape.window[1]) *
           ((tiling.width - 1) * shape.strides[2] + shape.window[2]);
  }

  int64_t countScratchBytes(const ProductTiling &tiling) const {
    int64_t pixels = tiling.height * tiling.width;
    int64_t rows = planes * pixels / (edge * edge);
    int64_t floats = countPatchPixels(tiling) * chunk + rows * tiling.channels;
    if (shape.winograd)
      floats += std::max(rows * chunk, pixels * tiling.channels);
    if (!shape.isPacked)
      floats += (shape.winograd ? planes : product(shape.window)) * chunk *
                tiling.registerChannels;
    return 4 * floats;
  }

  /// What it takes to get one vector of the filter ready, in each task.
  double estimateFilterVector() const {
    bool isCached = inputs * shape.output[4] * product(shape.window) <=
                    plan::MultiplyOp::cachedFilterFloats;
    if (isCached)
      return 0.4;
    return shape.isPacked ? 2 : 8;
  }

  double estimate(const ProductTiling &tiling) const {
    int64_t pixels = tiling.height * tiling.width;
    int64_t rows = tiling.registerPixels;
    int64_t vectors = tiling.registerChannels / lanes;
    int64_t terms =
        chunk * (shape.winograd ? 1 : shape.window[1] * shape.window[2]);

    // Two multiply-adds and two loads in a cycle, and a latency of four.
    double term =
        std::max({0.5 * rows * vectors, 0.6 * (rows + vectors), 4.0}) +
        0.05 * (rows + vectors);
    double registerTile = terms * term + rows * vectors + 20;
    double filter = estimateFilterVector() * terms * vectors;
    double panel =
        planes * (filter + registerTile * pixels / (edge * edge * rows));
    // Moving data gets dearer as the tile outgrows the first-level cache.
    double spill =
        std::log2(std::max(1.0, countScratchBytes(tiling) / 32768.0));
    double inputVector = (shape.winograd ? 6 : 2) * (1 + spill / 2);
    double input = inputVector * countPatchPixels(tiling) *
                   countParts(chunk * shape.factorsOfWord, lanes);

    int64_t panels = tiling.channels / tiling.registerChannels;
    int64_t steps = shape.window[0] * countParts(inputs, chunk);
    double task = steps * (input + panels * panel) +
                  inputVector * pixels * panels * vectors + 100;
    int64_t tasks = shape.output[0] * shape.output[1] * shape.dilations[1] *
                    shape.dilations[2] * countParts(height, tiling.height) *
                    countParts(width, tiling.width) *
                    countParts(shape.output[4], tiling.channels);
    if (tasks == 1 && task < parallelCycles)
      return task;
    return task * llvm::alignTo(tasks, expectedThreads) + parallelCycles;
  }

  const ProductShape &shape;
  int64_t lanes, accumulators;
  /// Of the pixels that are a dilation apart, which a tile is made of.
  int64_t height, width;
  /// Of the square of pixels that a row of registers stands for.
  int64_t edge, planes;
  /// In words.
  int64_t inputs, chunk = 0;
  std::optional<ProductTiling> best;
  double bestCycles = 0;
};
} // namespace

std::optional<ProductTiling> suffuse::chooseTiling(const ProductShape &shape,
                                                   unsigned vectorBits) {
  return Tiler(shape, vectorBits).run();
}
