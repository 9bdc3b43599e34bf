//===- CpuProduct.cpp - A kernel around a matmul or a convolution ---------===//
//
// A task computes one tile, in scratch memory on the stack. It takes a step for
// each chunk of input channels:
//
//  1. Compute the patch of the input that the tile sees, padded with zeros.
//     For Winograd's method, transform it into a plane for each product.
//  2. For each panel of output channels, multiply it by a slab of the filter, a
//     register tile at a time. Each of these first asks for its share of the
//     memory that comes next, so that memory and arithmetic overlap.
//
// Then it runs the epilogue on the sums. The pixels of a tile are a dilation
// apart, so that nothing but their coordinates knows of it.
//
// Winograd's method subtracts an infinity from itself. So where it gives a
// result that is not finite, the task sums its windows again, directly.
//
//===----------------------------------------------------------------------===//

#include "lib/Emit/Cpu/CpuProduct.h"
#include "lib/Emit/Cpu/CacheHints.h"
#include "lib/Emit/Cpu/CpuFilter.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/MapVector.h"

using namespace suffuse;

namespace {
class CpuProduct : CpuFilter {
public:
  CpuProduct(plan::MultiplyOp op, Block &body, unsigned vectorBits)
      : CpuFilter(op, body, vectorBits), strides(op.getStrides()),
        dilations(op.getDilations()), rows(op.getRegisters()[0]),
        panels(op.getTile()[2] / columns),
        input(makeSide(op.getInput().front(), op.getInputExtents())),
        output(makeSide(kernel.getBody().front(), kernel.getParallel())) {
    output.height = op.getTile()[0];
    output.width = op.getTile()[1];
    output.channels = std::min(op.getTile()[2], output.extents[4]);
    input.height = (output.height - 1) * strides[1] + window[1];
    input.width = (output.width - 1) * strides[2] + window[2];
    input.channels = chunk;
    planeRows = output.getPixels() / (winograd.getSide() * winograd.getSide());
    pixelStride = llvm::alignTo(chunk, input.lanes) / factorsOfWord;
    // An odd number of lines keeps the planes in different sets of the cache.
    factorStride = planeRows * pixelStride + lineFloats;
    sumStride = planeRows * columns + lineFloats;
  }

  void emit() {
    patch = allocate(input.getPixels() * pixelStride);
    sums = allocate(panels * planes * sumStride);
    if (winograd) {
      factors = results = allocate(std::max(
          planes * factorStride, panels * output.getPixels() * columns));
      flaws = allocate(lanes);
    }
    for (plan::StoreOp store : kernel.getOps<plan::StoreOp>())
      if (store.getSums())
        tileSums[store] = memref::AllocaOp::create(
            b, MemRefType::get(panels * columns, b.getF64Type()),
            b.getI64IntegerAttr(cacheLineBytes));
    beginFilter();

    kernel.setTasks(product(getTaskDigits()));
    forEachTask([&](Expr task) {
      forEach(getInteger(steps), 1, [&](Expr step) {
        Expr number = task * steps + step;
        emitStep(locate(number), locate(number + 1), step);
      });
      Place first = locate(task * steps);
      if (winograd)
        emitIf(transformSums(first), [&] { sumDirectly(task); });
      emitEpilogue(first);
    });
    func::ReturnOp::create(b);
  }

private:
  /// The input or the output: what computes it, and how much of it a step has.
  struct Side {
    Block &block;
    ArrayRef<int64_t> extents;
    int64_t lanes;
    LaneEmitter emitter;
    SmallVector<Operation *> prefetched;
    int64_t height = 0, width = 0, channels = 0;

    int64_t getPixels() const { return height * width; }
  };

  /// Where a step works: the first point of its patch and of its tile, and
  /// which of a panel's slabs it takes.
  struct Place {
    Exprs input, output;
    Expr slab;
  };

  Side makeSide(Block &block, ArrayRef<int64_t> extents) {
    int64_t count = std::min<int64_t>(lanes, llvm::PowerOf2Ceil(extents[4]));
    Side side{block, extents, count,
              LaneEmitter(b, kernel, body.getArguments().drop_back(2), count)};
    side.emitter.extents.assign(extents);
    for (Operation &inner : block)
      if (passesThroughMemory(&inner))
        side.prefetched.push_back(&inner);
    return side;
  }

  //===--------------------------------------------------------------------===//
  // Tasks and steps
  //===--------------------------------------------------------------------===//

  /// The bases of a task's number, from the least significant.
  Dims getTaskDigits() {
    ArrayRef<int64_t> extents = output.extents;
    return {
        countParts(extents[4], panels * columns),
        dilations[2],
        countParts(extents[3] + op.getPhase()[2], output.width * dilations[2]),
        countParts(extents[2] + op.getPhase()[1], output.height * dilations[1]),
        dilations[1],
        extents[1],
        extents[0]};
  }

  /// Steps are numbered through all tasks.
  Place locate(Expr number) {
    Expr step = takeDigit(number, steps);
    Exprs digits;
    for (int64_t base : getTaskDigits())
      digits.push_back(takeDigit(number, base));
    Exprs first = {digits[6], digits[5],
                   digits[3] * (output.height * dilations[1]) + digits[4],
                   digits[2] * (output.width * dilations[2]) + digits[1],
                   digits[0] * (panels * columns)};
    for (int64_t dim : {1, 2})
      first[dim + 1] = first[dim + 1] - op.getPhase()[dim];
    Place place{first, first, step};
    for (int64_t dim : {0, 1, 2})
      place.input[dim + 1] =
          first[dim + 1] * strides[dim] - op.getPadLow()[dim];
    place.input[4] = takeDigit(step, chunks) * chunk;
    place.input[1] = place.input[1] + step * dilations[0];
    return place;
  }

  /// How many of a side's channels exist, from `first` on.
  Expr countChannels(const Side &side, Expr first) {
    return countWithin(side.extents[4], first, side.channels);
  }

  Expr countPanels(const Place &place) {
    return (countChannels(output, place.output[4]) + (columns - 1))
        .apply<arith::DivUIOp>(columns);
  }

  void emitStep(const Place &place, const Place &next, Expr step) {
    fillPatch(place);
    if (winograd)
      transformPatch(place);
    Expr count = countPanels(place);
    Expr words = toWords(countChannels(input, place.input[4]));
    int64_t tiles = planeRows / rows;
    forEach(count, 1, [&](Expr panel) {
      Expr channel = place.output[4] + panel * columns;
      loadSlab(place.slab, channel, place.output[0]);
      Expr slab = getSlabStart(place.slab, channel);
      Expr initial = getInitialSums(columns, words, [&](Expr k) {
        return readSlab(slab, getInteger(0), k);
      });
      Expr isLast = panel + 1 == count;
      Expr nextChannel = select(isLast, next.output[4], channel + columns);
      Expr nextSlab = select(isLast, next.slab, place.slab);

      forEach(getInteger(planes * tiles), 1, [&](Expr unit) {
        prefetchSlab(nextSlab, nextChannel, unit, planes * tiles);
        Expr share = panel * (planes * tiles) + unit;
        prefetchPixels(input, next.input, share, panels * planes * tiles);
        prefetchPixels(output, place.output,
                       step * (panels * planes * tiles) + share,
                       steps * panels * planes * tiles);

        Expr row = takeDigit(unit, tiles) * rows;
        Exprs totals = multiply(initial, slab, words, unit, row);
        addToSums(totals, (panel * planes + unit) * sumStride + row * columns,
                  step);
      });
    });
  }

  //===--------------------------------------------------------------------===//
  // The input and the epilogue
  //===--------------------------------------------------------------------===//

  /// Moves the side's emitter to a pixel, and returns whether that exists.
  Expr moveTo(Side &side, Exprs point, Expr row, Expr column) {
    point[2] = point[2] + row * dilations[1];
    point[3] = point[3] + column * dilations[2];
    for (auto [index, coordinate] : llvm::zip(side.emitter.point, point))
      index = toIndex(coordinate);
    auto isInside = [&](int64_t dim) {
      return point[dim].compare(arith::CmpIPredicate::ult, side.extents[dim]);
    };
    Expr exists = isInside(1);
    for (int64_t dim : {2, 3})
      exists = exists & isInside(dim);
    return exists;
  }

  /// Gives a channel counted from `first`, where the side's emitter then
  /// stands.
  void forEachChannel(Side &side, Expr first, function_ref<void(Expr)> inside) {
    auto atChannel = [&](Expr channel, const Exprs &) {
      side.emitter.point[4] = toIndex(first + channel);
      inside(channel);
      return Exprs();
    };
    Expr count = countChannels(side, first);
    Expr whole = count & -side.lanes;
    if (side.extents[4] >= side.lanes)
      emitFor(getInteger(0), whole, side.lanes, {}, atChannel);
    if (int64_t rest = side.extents[4] % side.lanes) {
      side.emitter.setTail(rest);
      emitFor(whole, count, side.lanes, {}, atChannel);
      side.emitter.setTail(0);
    }
  }

  /// Both take the pixel's number, and `inside` also a channel.
  void forEachPoint(Side &side, const Exprs &first,
                    function_ref<void(Expr, Expr)> inside,
                    function_ref<void(Expr)> outside) {
    auto emitChannels = [&](Expr pixel) {
      forEachChannel(side, first[4],
                     [&](Expr channel) { inside(pixel, channel); });
    };
    forEach(getInteger(side.height), 1, [&](Expr row) {
      forEach(getInteger(side.width), 1, [&](Expr column) {
        Expr pixel = row * side.width + column;
        emitIf(
            moveTo(side, first, row, column), [&] { emitChannels(pixel); },
            [&] { outside(pixel); });
      });
    });
  }

  void fillPatch(const Place &place) {
    auto compute = [&](Expr pixel, Expr channel) {
      for (Operation &inner : input.block.without_terminator())
        input.emitter.emit(&inner);
      Value value =
          input.emitter.values.lookup(input.block.back().getOperand(0));
      Expr words = packInput(wrap(input.emitter.getVector(value)));
      Expr start = pixel * pixelStride;
      write(patch, start + toWords(channel), words);
    };
    forEachPoint(input, place.input, compute, [&](Expr pixel) {
      int64_t words = input.lanes / factorsOfWord;
      forEach(getInteger(chunkWords), words, [&](Expr word) {
        write(patch, pixel * pixelStride + word, getZeros(words));
      });
    });
  }

  void emitEpilogue(const Place &place) {
    auto finish = [&](Expr pixel, Expr channel) {
      Expr panel = channel;
      Expr offset = takeDigit(panel, columns);
      offset = offset + pixel * columns;
      Expr sum =
          winograd
              ? read(results, panel * (output.getPixels() * columns) + offset,
                     output.lanes)
              : read(sums, panel * sumStride + offset, output.lanes);
      output.emitter.values.map(op.getResult(), sum.getValue());
      for (Operation &inner :
           llvm::drop_begin(output.block.without_terminator())) {
        Value totals = tileSums.lookup(&inner);
        if (!totals) {
          output.emitter.emit(&inner);
          continue;
        }
        Value term = output.emitter.getVector(
            output.emitter.values.lookup(inner.getOperand(0)));
        write(totals, channel,
              read(totals, channel, output.lanes) + wrap(term));
      }
    };
    for (Value totals : tileSums.values())
      forEach(getInteger(panels * columns), lanes, [&](Expr channel) {
        write(totals, channel, getZeros(lanes).toFloat(64));
      });
    forEachPoint(output, place.output, finish, [](Expr) {});
    if (!tileSums.empty())
      storeTileSums(place);
  }

  void storeTileSums(const Place &place) {
    Exprs first = place.output;
    for (int64_t dim : {2, 3})
      first[dim] = first[dim].apply<arith::MaxSIOp>(0);
    moveTo(output, first, getInteger(0), getInteger(0));
    forEachChannel(output, first[4], [&](Expr channel) {
      for (auto [store, totals] : tileSums) {
        output.emitter.values.map(
            store->getOperand(0),
            read(totals, channel, output.lanes).getValue());
        output.emitter.emit(store);
      }
    });
  }

  void prefetchPixels(Side &side, const Exprs &first, Expr share,
                      int64_t shares) {
    if (side.prefetched.empty())
      return;
    forShare(side.getPixels(), share, shares, [&](Expr pixel) {
      Expr column = takeDigit(pixel, side.width);
      moveTo(side, first, pixel, column);
      for (int64_t channel = 0; channel < side.channels;
           channel += std::max(side.lanes, lineFloats))
        for (Operation *access : side.prefetched)
          side.emitter.emitPrefetch(access, 4, channel);
    });
  }

  //===--------------------------------------------------------------------===//
  // Arithmetic
  //===--------------------------------------------------------------------===//

  /// One step's terms of the register tile that starts at `row` of a plane.
  Exprs multiply(Expr initial, Expr slabStart, Expr count, Expr plane,
                 Expr row) {
    auto addTap = [&](const Exprs &totals, Expr tap, Value numbers, Expr start,
                      int64_t stride) {
      return multiplyWords(
          totals, count, [&](Expr k) { return readSlab(slabStart, tap, k); },
          [&](int64_t i, Expr k) {
            return load(numbers, start + k + i * stride);
          });
    };
    Exprs initials(rows, initial);
    if (winograd) {
      Expr start = plane * factorStride;
      return addTap(initials, plane, factors, start + row * pixelStride,
                    pixelStride);
    }

    Expr corner = takeDigit(row, output.width) * strides[2];
    corner = corner + row * (strides[1] * input.width);
    return emitFor(getInteger(0), getInteger(getTaps()), 1, initials,
                   [&](Expr tap, const Exprs &totals) {
                     Expr down = tap;
                     Expr pixel = corner + takeDigit(down, window[2]);
                     pixel = pixel + down * input.width;
                     return addTap(totals, tap, patch, pixel * pixelStride,
                                   strides[2] * pixelStride);
                   });
  }

  void addToSums(const Exprs &totals, Expr start, Expr step) {
    auto update = [&](bool adds) {
      for (auto [i, total] : llvm::enumerate(totals)) {
        Expr offset = start + i * columns;
        Expr sum = finishSums(total);
        write(sums, offset, adds ? sum + read(sums, offset, columns) : sum);
      }
    };
    if (steps == 1)
      return update(false);
    emitIf(step == 0, [&] { update(false); }, [&] { update(true); });
  }

  /// Gives each square's number, and its first pixel in rows of `width`.
  void forEachSquare(int64_t width, function_ref<void(Expr, Expr)> inside) {
    int64_t side = winograd.getSide();
    forEach(getInteger(output.height / side), 1, [&](Expr row) {
      forEach(getInteger(output.width / side), 1, [&](Expr column) {
        Expr number = row * (output.width / side) + column;
        inside(number, (row * width + column) * side);
      });
    });
  }

  void transformPatch(const Place &place) {
    int64_t points = winograd.points;
    forEachSquare(input.width, [&](Expr number, Expr corner) {
      forEach(countChannels(input, place.input[4]), lanes, [&](Expr channel) {
        Exprs square;
        Expr from = corner * pixelStride + channel;
        for (int64_t i = 0; i < planes; ++i)
          square.push_back(
              read(patch,
                   from + (i / points * input.width + i % points) * pixelStride,
                   lanes));
        square =
            transformSquare(square, points, &plan::Winograd::transformInputs);
        Expr to = number * pixelStride + channel;
        for (auto [i, factor] : llvm::enumerate(square))
          write(factors, to + i * factorStride, factor);
      });
    });
  }

  /// Returns whether a result may not be finite.
  Expr transformSums(const Place &place) {
    Expr origin = getInteger(0);
    write(flaws, origin, getZeros(lanes));
    forEach(countPanels(place), 1, [&](Expr panel) {
      forEachSquare(output.width, [&](Expr number, Expr corner) {
        forEach(getInteger(columns), lanes, [&](Expr channel) {
          Exprs square;
          Expr from = number * columns + channel;
          from = from + panel * (planes * sumStride);
          for (int64_t i = 0; i < planes; ++i)
            square.push_back(read(sums, from + i * sumStride, lanes));
          square = transformSquare(square, winograd.points,
                                   &plan::Winograd::transformSums);
          Expr to = (panel * output.getPixels() + corner) * columns + channel;
          int64_t side = winograd.getSide();
          for (auto [i, sum] : llvm::enumerate(square))
            write(results, to + (i / side * output.width + i % side) * columns,
                  sum);
          Expr total =
              std::accumulate(square.begin() + 1, square.end(), square.front());
          write(flaws, origin, fma(total, 0.0, read(flaws, origin, lanes)));
        });
      });
    });
    return wrap(vector::ReductionOp::create(
        b, vector::CombiningKind::OR,
        (read(flaws, origin, lanes) != 0.0).getValue()));
  }

  /// Replaces the results that are not finite. `sums` is free by now.
  void sumDirectly(Expr task) {
    Expr count =
        countPanels(locate(task * steps)) * (output.getPixels() * columns);
    forEach(count, lanes, [&](Expr i) { write(sums, i, getZeros(lanes)); });
    forEach(getInteger(steps), 1, [&](Expr step) {
      Place place = locate(task * steps + step);
      fillPatch(place);
      forEach(countChannels(output, place.output[4]), lanes, [&](Expr channel) {
        forEach(countChannels(input, place.input[4]) * getTaps(), 1,
                [&](Expr term) { addTerm(place, channel, term); });
      });
    });
    forEach(count, lanes, [&](Expr i) {
      Expr fast = read(results, i, lanes);
      write(results, i, select(fast - fast == 0.0, fast, read(sums, i, lanes)));
    });
  }

  /// Adds one tap of one input to a vector of the channels of every pixel.
  void addTerm(const Place &place, Expr channel, Expr term) {
    Expr tap = takeDigit(term, getTaps());
    Expr depth = place.slab.apply<arith::DivUIOp>(chunks);
    Expr within =
        ((place.input[4] + term) * window[0] + depth) * getTaps() + tap;
    Expr weights = readTerm(place.output[4] + channel, within);

    Expr corner = takeDigit(tap, window[2]);
    corner = corner + tap * input.width;
    Expr start = takeDigit(channel, columns);
    start = start + channel * (output.getPixels() * columns);
    forEach(getInteger(output.height), 1, [&](Expr row) {
      forEach(getInteger(output.width), 1, [&](Expr column) {
        Expr pixel = corner + row * input.width + column;
        Expr number = spread(load(patch, pixel * pixelStride + term), weights);
        Expr offset = start + (row * output.width + column) * columns;
        write(sums, offset, fma(weights, number, read(sums, offset, lanes)));
      });
    });
  }

  ArrayRef<int64_t> strides, dilations;
  /// `rows` are those of a register tile.
  int64_t rows, panels;
  Side input, output;
  /// A row stands for a pixel, or for Winograd's method a square of them.
  int64_t planeRows = 0;
  /// From one pixel of `patch` to the next, and from one plane to the next.
  int64_t pixelStride = 0, factorStride = 0, sumStride = 0;
  /// `factors` and `results` are the transforms of `patch` and `sums`, which
  /// take turns in one buffer.
  Value patch, factors, sums, results;
  /// A vector that is 0 while all results are finite.
  Value flaws;
  /// For each store that sums, the totals of the tile's channels.
  llvm::MapVector<Operation *, Value> tileSums;
};
} // namespace

void suffuse::emitCpuProduct(plan::MultiplyOp op, Block &body,
                             unsigned vectorBits) {
  CpuProduct(op, body, vectorBits).emit();
}
