//===- Scatter.cpp - The kernel of a scatter, on either target ------------===//
//
// The result is cut into tiles of rows and columns, each owned by one CPU task
// or one GPU thread. The owner copies its tile from the input, and then goes
// through all updates of its columns in their order, applying those that name
// one of its rows. So there are no atomics, and the cuts cannot change a bit.
//
//===----------------------------------------------------------------------===//

#include "lib/Emit/Scatter.h"
#include "lib/Emit/ExprEmitter.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace suffuse;
using graph::Update;

static constexpr int64_t columnsOfTask = 512, elementsOfTask = 16384;
static constexpr int64_t threadsOfBlock = 128, threadsToFillGpu = 1 << 15;

namespace {
class ScatterEmitter : ExprEmitter {
public:
  ScatterEmitter(plan::ScatterOp op, Block &body)
      : ExprEmitter(op.getLoc(), body), op(op),
        slabs(op.getInput().getDimSize(0)), rows(op.getInput().getDimSize(1)),
        columns(op.getInput().getDimSize(2)), updates(op.countUpdates()) {}

  /// Each cut between rows has the indices read once more, so there are only
  /// as many as the copying and the updating outweigh.
  void emitForCpu(unsigned vectorBits) {
    width = std::min(columns, columnsOfTask);
    if (!op.hasIndexForEach() && width >= vectorBits / 32)
      lanes = vectorBits / 32;
    int64_t work = ((op.getInPlace() ? 0 : rows) + updates) * width;
    int64_t reading = updates * (op.hasIndexForEach() ? width : lanes * 4);
    cutRows(work / std::max(reading, elementsOfTask));
    op.setTasks(countTiles());
    forEachTask([&](Expr task) { emitTile(task); });
    func::ReturnOp::create(b);
  }

  /// Threads read the indices side by side, so cuts cost no time. They spare
  /// each thread some of its copying, and some of its waits for memory.
  void emitForCuda() {
    constexpr int64_t leastCuts = 32;
    cutRows(std::min(std::max(rows / updates, leastCuts),
                     countParts(threadsToFillGpu, slabs * columns)));
    op.setTasks(countParts(countTiles(), threadsOfBlock));
    op.setThreads(threadsOfBlock);
    Expr block = getId<gpu::BlockIdOp>() * threadsOfBlock;
    Expr tile = block + getId<gpu::ThreadIdOp>();
    emitIf(isLess(tile, countTiles()), [&] { emitTile(tile); });
    gpu::ReturnOp::create(b);
  }

private:
  enum Buffer { Input, Indices, Updates, Result };

  void cutRows(int64_t parts) {
    height = countParts(rows, std::max<int64_t>(parts, 1));
  }

  int64_t countTiles() const {
    return slabs * countParts(rows, height) * countParts(columns, width);
  }

  void emitTile(Expr tile) {
    Expr left = takeDigit(tile, countParts(columns, width)) * width;
    Expr top = takeDigit(tile, countParts(rows, height)) * height;
    Expr slab = tile;
    Expr ownRows = (getInteger(rows) - top).apply<arith::MinSIOp>(height);
    auto locate = [&](Expr row, int64_t extent, Expr column) {
      return (slab * extent + row) * columns + column;
    };

    if (!op.getInPlace())
      forEach(ownRows, 1, [&](Expr row) {
        forEachColumn(left, [&](Expr column, int64_t count) {
          Expr offset = locate(top + row, rows, column);
          put(offset, take(Input, offset, count));
        });
      });

    forEach(getInteger(updates), 1, [&](Expr number) {
      auto ifOwn = [&](Expr place, function_ref<void(Expr)> inside) {
        Expr row = take(Indices, place, 1);
        emitIf((row - top).compare(arith::CmpIPredicate::ult, ownRows),
               [&] { inside(row); });
      };
      auto update = [&](Expr row, Expr column, int64_t count) {
        Expr offset = locate(row, rows, column);
        Expr value = take(Updates, locate(number, updates, column), count);
        put(offset, op.getKind() == Update::Replace
                        ? value
                        : combine(take(Result, offset, count), value));
      };
      if (op.hasIndexForEach())
        forEachColumn(left, [&](Expr column, int64_t count) {
          ifOwn(locate(number, updates, column),
                [&](Expr row) { update(row, column, count); });
        });
      else
        ifOwn(number, [&](Expr row) {
          forEachColumn(left, [&](Expr column, int64_t count) {
            update(row, column, count);
          });
        });
    });
  }

  /// Goes through a tile's columns in whole vectors, and then one by one.
  void forEachColumn(Expr left, function_ref<void(Expr, int64_t)> inside) {
    if (width == 1)
      return inside(left, 1);
    Expr own = (getInteger(columns) - left).apply<arith::MinSIOp>(width);
    Expr whole = own & -lanes;
    forEach(whole, lanes, [&](Expr i) { inside(left + i, lanes); });
    if (columns % lanes != 0)
      forEach(own - whole, 1, [&](Expr i) { inside(left + whole + i, 1); });
  }

  Expr take(Buffer which, Expr offset, int64_t count) {
    Value buffer = body.getArgument(which);
    return count == 1 ? load(buffer, offset) : read(buffer, offset, count);
  }

  void put(Expr offset, Expr value) {
    Value buffer = body.getArgument(Result);
    if (isa<VectorType>(value.getValue().getType()))
      write(buffer, offset, value);
    else
      memref::StoreOp::create(b, value.getValue(), buffer, toIndex(offset));
  }

  Expr combine(Expr old, Expr value) {
    bool isFloat = isa<FloatType>(old.getElementType());
    switch (op.getKind()) {
    case Update::Sum:
      return old + value;
    case Update::Product:
      return old * value;
    case Update::Max:
      return isFloat ? old.apply<arith::MaximumFOp>(value)
                     : old.apply<arith::MaxSIOp>(value);
    case Update::Min:
      return isFloat ? old.apply<arith::MinimumFOp>(value)
                     : old.apply<arith::MinSIOp>(value);
    case Update::Replace:
      break;
    }
    llvm_unreachable("a replacement combines nothing");
  }

  plan::ScatterOp op;
  int64_t slabs, rows, columns, updates;
  /// The rows and columns of a tile, and the columns of one access.
  int64_t height = 1, width = 1, lanes = 1;
};
} // namespace

void suffuse::emitCpuScatter(plan::ScatterOp op, Block &body,
                             unsigned vectorBits) {
  ScatterEmitter(op, body).emitForCpu(vectorBits);
}

void suffuse::emitCudaScatter(plan::ScatterOp op, Block &body) {
  ScatterEmitter(op, body).emitForCuda();
}
