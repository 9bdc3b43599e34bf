//===- CpuFilter.cpp - How a CPU's product reads its filter ---------------===//

#include "lib/Emit/Cpu/CpuFilter.h"

using namespace suffuse;
using formula::Expr;

CpuFilter::CpuFilter(plan::MultiplyOp op, Block &body, unsigned vectorBits)
    : CpuFactors(op, body, vectorBits), op(op), kernel(op.getParentOp()),
      window(op.getWindow()),
      winograd{static_cast<int64_t>(op.getWinograd()), window[2]},
      inputs(op.getInputExtents()[4]), outputs(kernel.getParallel()[4]),
      chunk(op.getChunk()), columns(op.getRegisters()[1]),
      planes(winograd.countPlanes()), chunks(countParts(inputs, chunk)),
      steps(window[0] * chunks), chunkWords(chunk / factorsOfWord) {}

void CpuFilter::beginFilter() {
  if (winograd)
    taps = allocate(llvm::alignTo(chunk * getTaps(), lanes) * lanes);
  if (Value packed = op.getPackedFilter()) {
    slabs = body.getArgument(cast<BlockArgument>(packed).getArgNumber());
    return;
  }
  slabs = allocate(getSlabFloats() * (keepsSlabs() ? countSlabs() : 1));
  if (keepsSlabs())
    forEach(getInteger(countSlabs()), 1, [&](Expr panel) {
      Expr number = takeDigit(panel, steps);
      Expr channel = panel * columns;
      copySlab(number, channel, getInteger(0));
    });
}

void CpuFilter::forShare(int64_t count, Expr share, int64_t shares,
                         function_ref<void(Expr)> inside) {
  int64_t length = countParts(count, shares);
  Expr begin = share * length;
  emitFor(begin, (begin + length).apply<arith::MinSIOp>(count), 1, {},
          [&](Expr index, const Exprs &) {
            inside(index);
            return Exprs();
          });
}

Expr CpuFilter::countWithin(int64_t extent, Expr first, int64_t length) {
  if (extent % length == 0)
    return getInteger(length);
  return (getInteger(extent) - first).apply<arith::MinSIOp>(length);
}

CpuFilter::Exprs
CpuFilter::transformSquare(const Exprs &square, size_t side,
                           decltype(&plan::Winograd::transformTaps) transform) {
  graph::GraphBuilder formulas(b, b.getLoc());
  auto values = llvm::map_to_vector(square, std::mem_fn(&Expr::getValue));
  for (int turn = 0; turn < 2; ++turn) {
    SmallVector<plan::Winograd::Values> lines;
    for (size_t i = 0; i < values.size(); i += side)
      lines.push_back(
          (winograd.*transform)(formulas, ArrayRef(values).slice(i, side)));
    values.clear();
    for (size_t i = 0; i < lines.front().size(); ++i)
      for (const auto &line : lines)
        values.push_back(line[i]);
  }
  return llvm::map_to_vector(values, [&](Value value) { return wrap(value); });
}

//===----------------------------------------------------------------------===//
// Slabs
//===----------------------------------------------------------------------===//

/// A plain filter's taps keep their place, unless they are transformed.
std::pair<int64_t, int64_t> CpuFilter::getSlabStrides() {
  if (op.getPacked())
    return {chunk * columns, columns};
  if (winograd)
    return {chunk * columns + lineFloats, columns};
  return {columns, getTaps() * columns};
}

int64_t CpuFilter::getSlabFloats() {
  if (op.getPacked() || winograd)
    return (winograd ? planes : getTaps()) * getSlabStrides().first;
  return llvm::alignTo(chunkWords * getTaps(), lanes) * columns;
}

bool CpuFilter::keepsSlabs() {
  return !op.getPacked() && !op.getBatched() && op.getTile()[2] >= outputs &&
         countSlabs() * getSlabFloats() <= plan::MultiplyOp::cachedFilterFloats;
}

Expr CpuFilter::getSlabStart(Expr number, Expr channel) {
  if (!op.getPacked() && !keepsSlabs())
    return getInteger(0);
  return (channel.apply<arith::DivUIOp>(columns) * steps + number) *
         getSlabFloats();
}

Expr CpuFilter::readSlab(Expr start, Expr tap, Expr input) {
  auto [ofTap, ofInput] = getSlabStrides();
  Expr vectors = start + tap * ofTap;
  return read(slabs, vectors + input * ofInput, columns);
}

void CpuFilter::loadSlab(Expr number, Expr channel, Expr batch) {
  if (!op.getPacked() && !keepsSlabs())
    copySlab(number, channel, batch);
}

void CpuFilter::prefetchSlab(Expr number, Expr channel, Expr share,
                             int64_t shares) {
  if (op.getBatched() || inputs * outputs * product(window) <=
                             plan::MultiplyOp::cachedFilterFloats)
    return;
  if (op.getPacked()) {
    Expr start = getSlabStart(number, channel);
    return forShare(getSlabFloats() / columns, share, shares, [&](Expr row) {
      for (int64_t offset = 0; offset < columns; offset += lineFloats)
        prefetch(slabs, start + row * columns + offset);
    });
  }
  Expr firstRow = number * (chunk * getTaps()), firstColumn = channel;
  int64_t rows = chunk * getTaps(), length = columns;
  if (op.getTransposed()) {
    std::swap(firstRow, firstColumn);
    std::swap(rows, length);
  }
  forShare(rows, share, shares, [&](Expr row) {
    LaneEmitter emitter = makeEmitter(1, firstRow + row, firstColumn);
    for (plan::LoadOp load : op.getFilter().getOps<plan::LoadOp>()) {
      AffineExpr position = plan::getPosition(load);
      if (!position.isFunctionOfDim(3) || plan::getStride(position, 4) != 1)
        continue;
      int64_t line = cacheLineBytes / getElementBytes(load.getType());
      for (int64_t offset = 0; offset < length; offset += line)
        emitter.emitPrefetch(load, 4, offset);
    }
  });
}

//===----------------------------------------------------------------------===//
// The plain filter
//===----------------------------------------------------------------------===//

LaneEmitter CpuFilter::makeEmitter(int64_t count, Expr row, Expr column) {
  LaneEmitter emitter(b, kernel, body.getArguments().drop_back(2), count);
  emitter.extents = op.getFilterExtents();
  emitter.point.assign(5, toIndex(row));
  emitter.point[4] = toIndex(column);
  return emitter;
}

Expr CpuFilter::readPlain(Expr row, Expr first, int64_t count, int64_t tail) {
  LaneEmitter emitter = makeEmitter(count, row, first);
  emitter.setTail(tail);
  Block &block = op.getFilter().front();
  for (Operation &inner : block.without_terminator())
    emitter.emit(&inner);
  return wrap(
      emitter.getVector(emitter.values.lookup(block.back().getOperand(0))));
}

void CpuFilter::withTail(Expr first, int64_t count,
                         function_ref<void(int64_t)> inside) {
  int64_t length = op.getFilterExtents()[4], tail = length % count;
  if (tail == 0 || length < count)
    return inside(tail);
  emitIf(
      isLess(first, length - tail), [&] { inside(0); }, [&] { inside(tail); });
}

Expr CpuFilter::readTerm(Expr first, Expr term) {
  forEach(getInteger(lanes), 1, [&](Expr lane) {
    Expr row = (first + lane).apply<arith::MinSIOp>(outputs - 1);
    write(taps, lane, readPlain(row, term, 1, 0));
  });
  return read(taps, getInteger(0), lanes);
}

void CpuFilter::copySlab(Expr number, Expr firstOutput, Expr batch) {
  Expr start = getSlabStart(number, firstOutput), firstInput = number * chunk;
  Expr count = countWithin(inputs, firstInput, chunk);
  Expr firstRow =
      batch * (op.getBatched() ? (op.getTransposed() ? outputs : inputs) : 0);
  if (!op.getTransposed())
    return withTail(firstOutput, columns, [&](int64_t tail) {
      forEach(toWords(count), 1, [&](Expr k) {
        Expr row = firstRow + firstInput + k * factorsOfWord;
        Exprs rows;
        for (int64_t i = 0; i < factorsOfWord; ++i)
          rows.push_back(readPlain(row + i, firstOutput, columns, tail));
        Expr words = packFilterRows(rows);
        write(slabs, start + k * columns, words);
      });
    });

  auto copySquare = [&](Expr column, Expr k, Expr first, int64_t tail) {
    Exprs square;
    for (int64_t i = 0; i < lanes; ++i) {
      Expr row = firstOutput + column + i;
      if (outputs % columns != 0)
        row = row.apply<arith::MinSIOp>(outputs - 1);
      square.push_back(packFilter(
          readPlain(firstRow + row, first, lanes * factorsOfWord, tail)));
    }
    square = transpose(square);
    for (auto [i, vector] : llvm::enumerate(square)) {
      if (winograd)
        write(taps, (k + i) * lanes, vector);
      else
        write(slabs, (k + i) * columns + start + column, vector);
    }
  };
  forEach(getInteger(columns), lanes, [&](Expr column) {
    forEach(toWords(count) * getTaps(), lanes, [&](Expr k) {
      Expr first = firstInput * getTaps();
      first = first + k * factorsOfWord;
      withTail(first, lanes * factorsOfWord,
               [&](int64_t tail) { copySquare(column, k, first, tail); });
    });
    if (winograd)
      forEach(count, 1, [&](Expr k) { transformTaps(k, start + column); });
  });
}

void CpuFilter::transformTaps(Expr input, Expr start) {
  Exprs square;
  for (int64_t i = 0; i < getTaps(); ++i)
    square.push_back(read(taps, (input * getTaps() + i) * lanes, lanes));
  square =
      transformSquare(square, winograd.taps, &plan::Winograd::transformTaps);
  start = start + input * columns;
  for (auto [i, factor] : llvm::enumerate(square))
    write(slabs, start + i * getSlabStrides().first, factor);
}
