//===- CpuFilterGrad.cpp - The kernel for the gradient of a filter --------===//
//
// A task has a block of outputs, a chunk of inputs and a share of the pixels.
// For each tile of those it copies the cotangent and the patch of input that it
// meets, and adds their outer products to its sums, a register tile at a time.
//
// In the patch, the inputs of the taps along one row of the window lie side by
// side. So they fill the lanes even where there are few channels.
//
//===----------------------------------------------------------------------===//

#include "lib/Emit/Cpu/CpuFilterGrad.h"
#include "lib/Emit/ExprEmitter.h"
#include "lib/Emit/LaneEmitter.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <cmath>

using namespace suffuse;

static constexpr int64_t lineFloats = cacheLineBytes / sizeof(float);

namespace {
class CpuFilterGrad : ExprEmitter {
public:
  CpuFilterGrad(plan::FilterGradOp op, Block &body, unsigned vectorBits)
      : ExprEmitter(op.getLoc(), body), op(op), lanes(vectorBits / 32),
        window(op.getWindow()), strides(op.getStrides()),
        dilations(op.getDilations()), chunk(op.getChunk()),
        block(op.getBlock()), run(window[2] * chunk),
        cotangent{body.getArgument(0), op.getExtents()},
        input{body.getArgument(1), op.getInputExtents()} {
    chooseRegisters(vectorBits == 256 ? 12 : 24);
    cotangent.height = op.getTile()[0];
    cotangent.width = op.getTile()[1];
    cotangent.channels = block;
    input.height = (cotangent.height - 1) * strides[1] + window[1];
    input.width = (cotangent.width - 1) * strides[2] + window[2];
    input.channels = chunk;
    // An odd number of lines spreads a column over the sets of the cache.
    auto padToOddLines = [](int64_t floats) {
      return (countParts(floats, lineFloats) | 1) * lineFloats;
    };
    cotangent.pixelStride = padToOddLines(llvm::alignTo(block, rows));
    input.pixelStride = window[2] > 1 ? chunk : padToOddLines(chunk);
    paddedRun = llvm::alignTo(run, columns);
  }

  void emit() {
    // A register may reach past the last pixel, into zeros.
    for (Side *side : {&cotangent, &input})
      side->copy = allocateZeros(
          side->height * side->width * side->pixelStride + columns + lanes);
    int64_t sumFloats = llvm::alignTo(block, rows) * window[1] * paddedRun;
    sums = allocate(sumFloats + lanes);

    int64_t inputs = input.extents[4] / op.getGroups();
    int64_t outputs = cotangent.extents[4] / op.getGroups();
    Dims bases = {countParts(inputs, chunk), countParts(outputs, block),
                  window[0], static_cast<int64_t>(op.getGroups())};
    int64_t parts = op.getParts(), tiles = product(getTileDigits());
    op.setTasks(product(bases) * parts);
    forEachTask([&](Expr part) {
      Exprs digits;
      for (int64_t base : bases)
        digits.push_back(takeDigit(part, base));
      Task task{takeChannels(digits[0], chunk, inputs, digits[3]),
                takeChannels(digits[1], block, outputs, digits[3]), digits[2]};
      fillWithZeros(sums, sumFloats);
      Expr begin = (part * tiles).apply<arith::DivUIOp>(parts);
      emitFor(begin, ((part + 1) * tiles).apply<arith::DivUIOp>(parts), 1, {},
              [&](Expr tile, const Exprs &) {
                addTile(task, tile);
                return Exprs();
              });
      Expr first = part * cotangent.extents[4] + task.outputs.first;
      storeSums(task, first, digits[0] * chunk, inputs);
    });
    func::ReturnOp::create(b);
  }

private:
  /// An operand, and the copy of it that one tile needs.
  struct Side {
    Value buffer;
    ArrayRef<int64_t> extents;
    int64_t height = 0, width = 0, channels = 0, pixelStride = 0;
    Value copy;
  };

  struct Channels {
    Expr first, count;
  };

  struct Task {
    Channels inputs, outputs;
    Expr depthTap;
  };

  /// The fewest cycles for a pixel, at two loads and two multiply-adds in each.
  void chooseRegisters(int64_t accumulators) {
    double least = INFINITY;
    for (int64_t vectors = accumulators / 6; vectors > 0; vectors /= 2) {
      for (int64_t count = std::min<int64_t>(accumulators / vectors, 12);
           count > 0; --count) {
        double cycles =
            std::max({0.5 * count * vectors, 0.6 * (count + vectors), 4.0}) +
            0.05 * (count + vectors);
        cycles *= countParts(block, count) * countParts(run, vectors * lanes);
        if (cycles < least)
          std::tie(least, rows, columns) =
              std::tuple(cycles, count, vectors * lanes);
      }
    }
  }

  void fillWithZeros(Value scratch, int64_t floats) {
    forEach(getInteger(floats), lanes,
            [&](Expr i) { write(scratch, i, getZeros(lanes)); });
  }

  Value allocateZeros(int64_t floats) {
    Value scratch = allocate(floats + lanes);
    fillWithZeros(scratch, floats);
    return scratch;
  }

  Channels takeChannels(Expr index, int64_t length, int64_t ofGroup,
                        Expr group) {
    Expr first = index * length;
    Expr count =
        ofGroup % length == 0
            ? getInteger(length)
            : (getInteger(ofGroup) - first).apply<arith::MinSIOp>(length);
    return {group * ofGroup + first, count};
  }

  /// The bases of a tile's number, from the least significant.
  Dims getTileDigits() const {
    ArrayRef<int64_t> extents = cotangent.extents;
    return {
        dilations[2], countParts(extents[3], cotangent.width * dilations[2]),
        dilations[1], countParts(extents[2], cotangent.height * dilations[1]),
        extents[1],   extents[0]};
  }

  /// Of the pixels a dilation apart from `corner` on. Those outside are zero.
  void copyPixels(const Side &side, const Exprs &corner, Channels channels) {
    auto isInside = [&](Expr index, int64_t dim) {
      return index.compare(arith::CmpIPredicate::ult, side.extents[dim]);
    };
    Expr plane = corner[0] * side.extents[1] + corner[1];
    forEach(getInteger(side.height), 1, [&](Expr row) {
      Expr y = corner[2] + row * dilations[1];
      Expr hasRow = isInside(corner[1], 1);
      hasRow = hasRow & isInside(y, 2);
      forEach(getInteger(side.width), 1, [&](Expr column) {
        Expr x = corner[3] + column * dilations[2];
        Expr to = (row * side.width + column) * side.pixelStride;
        Expr from = ((plane * side.extents[2] + y) * side.extents[3] + x) *
                        side.extents[4] +
                    channels.first;
        auto fill = [&](function_ref<Expr(Expr)> get) {
          forEach(getInteger(side.channels), lanes, [&](Expr i) {
            Expr elements = get(i);
            write(side.copy, to + i, elements);
          });
        };
        bool isWhole = side.channels % lanes == 0 &&
                       side.extents[4] / op.getGroups() % side.channels == 0;
        emitIf(
            hasRow & isInside(x, 3),
            [&] {
              fill([&](Expr i) {
                Expr count = isWhole ? getInteger(lanes) : channels.count - i;
                return readFirst(side.buffer, from + i, lanes, count);
              });
            },
            [&] { fill([&](Expr) { return getZeros(lanes); }); });
      });
    });
  }

  /// Asks for row `share` of `shares` of the pixels from `corner` on.
  void prefetchPixels(const Side &side, const Exprs &corner, Channels channels,
                      Expr share, int64_t shares) {
    int64_t pixels = side.height * side.width;
    int64_t length = countParts(pixels, shares);
    Expr begin = share * length;
    Expr plane = corner[0] * side.extents[1] + corner[1];
    emitFor(begin, (begin + length).apply<arith::MinSIOp>(pixels), 1, {},
            [&](Expr row, const Exprs &) {
              Expr x = corner[3] + takeDigit(row, side.width) * dilations[2];
              Expr y = corner[2] + row * dilations[1];
              Expr from =
                  ((plane * side.extents[2] + y) * side.extents[3] + x) *
                      side.extents[4] +
                  channels.first;
              for (int64_t i = 0; i < side.channels; i += lineFloats)
                prefetch(side.buffer, from + i);
              return Exprs();
            });
  }

  /// The first pixels of a tile's cotangent and of its input.
  std::pair<Exprs, Exprs> locate(const Task &task, Expr tile) {
    Exprs digits;
    for (int64_t base : getTileDigits())
      digits.push_back(takeDigit(tile, base));
    Exprs own = {digits[5], digits[4],
                 digits[3] * (cotangent.height * dilations[1]) + digits[2],
                 digits[1] * (cotangent.width * dilations[2]) + digits[0]};
    Exprs met = own;
    for (int64_t dim : {0, 1, 2})
      met[dim + 1] = own[dim + 1] * strides[dim] - op.getPadLow()[dim];
    met[1] = met[1] + task.depthTap * dilations[0];
    return {own, met};
  }

  /// How many pixels of a tile exist along `dim`, from `first` on.
  Expr countPixels(Expr first, int64_t dim, int64_t most) {
    int64_t step = dilations[dim - 1];
    return (getInteger(cotangent.extents[dim] + step - 1) - first)
        .apply<arith::DivSIOp>(step)
        .apply<arith::MinSIOp>(most);
  }

  void addTile(const Task &task, Expr tile) {
    auto [own, met] = locate(task, tile);
    auto [nextOwn, nextMet] = locate(task, tile + 1);
    copyPixels(cotangent, own, task.outputs);
    copyPixels(input, met, task.inputs);
    Expr height = countPixels(own[2], 2, cotangent.height);
    Expr width = countPixels(own[3], 3, cotangent.width);

    Dims bases = {countParts(block, rows), paddedRun / columns, window[1]};
    forEach(getInteger(product(bases)), 1, [&](Expr unit) {
      prefetchPixels(cotangent, nextOwn, task.outputs, unit, product(bases));
      prefetchPixels(input, nextMet, task.inputs, unit, product(bases));
      Expr output = takeDigit(unit, bases[0]) * rows;
      Expr piece = takeDigit(unit, bases[1]) * columns;
      Exprs zeros(rows, getZeros(columns));
      Exprs totals = emitFor(
          getInteger(0), height, 1, zeros, [&](Expr row, const Exprs &before) {
            Expr vectors =
                (row * strides[1] + unit) * (input.width * input.pixelStride) +
                piece;
            Expr numbers =
                row * (cotangent.width * cotangent.pixelStride) + output;
            return multiplyTile(
                before, width,
                [&](Expr k) {
                  return read(input.copy,
                              vectors + k * (strides[2] * input.pixelStride),
                              columns);
                },
                [&](int64_t i, Expr k) {
                  return load(cotangent.copy,
                              numbers + k * cotangent.pixelStride + i);
                });
          });
      for (auto [i, total] : llvm::enumerate(totals)) {
        Expr at = ((output + i) * window[1] + unit) * paddedRun + piece;
        write(sums, at, read(sums, at, columns) + total);
      }
    });
  }

  void storeSums(const Task &task, Expr firstOutput, Expr firstInput,
                 int64_t inputs) {
    int64_t taps = window[1] * window[2];
    forEach(task.outputs.count, 1, [&](Expr output) {
      forEach(getInteger(taps), 1, [&](Expr tap) {
        Expr to = (((firstOutput + output) * window[0] + task.depthTap) * taps +
                   tap) *
                      inputs +
                  firstInput;
        Expr from = takeDigit(tap, window[2]) * chunk;
        from = from + (output * window[1] + tap) * paddedRun;
        forEach(task.inputs.count, lanes, [&](Expr i) {
          Expr elements = read(sums, from + i, lanes);
          Expr count = task.inputs.count - i;
          writeFirst(body.getArgument(2), to + i, elements, count);
        });
      });
    });
  }

  plan::FilterGradOp op;
  int64_t lanes;
  ArrayRef<int64_t> window, strides, dilations;
  /// `run` is the inputs of all taps of one row of the window.
  int64_t chunk, block, run, paddedRun = 0;
  /// Of a register tile: outputs, and floats of a run.
  int64_t rows = 0, columns = 0;
  Side cotangent, input;
  /// By output, row of the window and place in the run.
  Value sums;
};
} // namespace

void suffuse::emitCpuFilterGrad(plan::FilterGradOp op, Block &body,
                                unsigned vectorBits) {
  CpuFilterGrad(op, body, vectorBits).emit();
}
