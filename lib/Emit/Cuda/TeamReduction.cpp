//===- TeamReduction.cpp - Combines a value across a team of threads ------===//

#include "lib/Emit/Cuda/TeamReduction.h"
#include "lib/Emit/Cuda/ThreadCode.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace suffuse;

/// A shuffle moves 32 bits.
Value TeamReduction::shuffle(Value value, int64_t distance) {
  Type type = value.getType(), word = b.getI32Type();
  if (type.getIntOrFloatBitWidth() == 32)
    return gpu::ShuffleOp::create(b, value, distance, warpSize,
                                  gpu::ShuffleMode::XOR)
        .getShuffleResult();
  Value whole = vector::BroadcastOp::create(b, VectorType::get(1, type), value);
  Value words = mapElements(
      b, vector::BitCastOp::create(b, VectorType::get(2, word), whole),
      [&](Value half) { return shuffle(half, distance); });
  return vector::ExtractOp::create(
      b, vector::BitCastOp::create(b, cast<VectorType>(whole.getType()), words),
      0);
}

Value TeamReduction::combineWarps(Value value,
                                  function_ref<Value(Value, Value)> combine) {
  // Only members in different warps differ by now, so a warp needs one slot for
  // each of its rows.
  int64_t rowsOfWarp = std::min(map.getMemberStride(), warpSize);
  int64_t slots = map.getThreads() / warpSize * rowsOfWarp;
  int64_t slotStride = map.getMemberStride();
  int64_t slotsOfTeam =
      map.isRowwise ? map.team / warpSize : slots / slotStride;

  // Each lane has its own run of slots, which keeps a warp's in different
  // banks.
  auto vector = dyn_cast<VectorType>(value.getType());
  Value &memory = shared[value.getType()];
  if (!memory) {
    memory = function.addWorkgroupAttribution(
        MemRefType::get(
            {vector ? vector.getNumElements() : 1, slots},
            getElementTypeOrSelf(value), MemRefLayoutAttrInterface(),
            b.getAttr<gpu::AddressSpaceAttr>(gpu::AddressSpace::Workgroup)),
        b.getLoc());
    // Otherwise LLVM merges loads as if it were aligned, and declares it not.
    function.setWorkgroupAttributionAttr(
        function.getNumWorkgroupAttributions() - 1,
        LLVM::LLVMDialect::getAlignAttrName(),
        b.getI64IntegerAttr(2 * accessBytes));
  }
  auto index = [&](int64_t constant) -> Value {
    return arith::ConstantIndexOp::create(b, constant);
  };
  Value thread = gpu::ThreadIdOp::create(b, gpu::Dimension::x);
  Value warp = arith::DivUIOp::create(b, thread, index(warpSize));
  Value lane = arith::RemUIOp::create(b, thread, index(warpSize));
  Value slot = arith::AddIOp::create(
      b, arith::MulIOp::create(b, warp, index(rowsOfWarp)),
      arith::RemUIOp::create(b, lane, index(rowsOfWarp)));
  Value isFirst = arith::CmpIOp::create(b, arith::CmpIPredicate::ult, lane,
                                        index(rowsOfWarp));
  scf::IfOp::create(b, isFirst, [&](OpBuilder &, Location) {
    int64_t place = 0;
    mapElements(b, value, [&](Value element) {
      memref::StoreOp::create(b, element, memory, {index(place++), slot});
      return element;
    });
    scf::YieldOp::create(b);
  });
  gpu::BarrierOp::create(b);

  Value first =
      arith::AndIOp::create(b, slot, index(~((slotsOfTeam - 1) * slotStride)));
  auto load = [&](Value offset) {
    Value at = b.createOrFold<arith::AddIOp>(first, offset);
    int64_t place = 0;
    return mapElements(b, value, [&](Value) {
      return memref::LoadOp::create(b, memory, {index(place++), at});
    });
  };
  auto addSlot = [&](OpBuilder &, Location, Value offset, ValueRange total) {
    scf::YieldOp::create(b, combine(total[0], load(offset)));
  };
  auto loop =
      scf::ForOp::create(b, index(slotStride), index(slotsOfTeam * slotStride),
                         index(slotStride), load(index(0)), addSlot);
  if (vector)
    forbidUnrolling(loop);
  // The next reduction writes the same slots.
  gpu::BarrierOp::create(b);
  return loop.getResult(0);
}

Value TeamReduction::emit(Value value,
                          function_ref<Value(Value, Value)> combine) {
  int64_t span = map.getMemberStride() * map.team;
  for (int64_t distance = map.getMemberStride();
       distance < std::min(span, warpSize); distance *= 2)
    value = combine(value, mapElements(b, value, [&](Value element) {
                      return shuffle(element, distance);
                    }));
  return map.team > 1 && span > warpSize ? combineWarps(value, combine) : value;
}
