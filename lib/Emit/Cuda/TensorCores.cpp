//===- TensorCores.cpp - The instructions that feed tensor cores ----------===//

#include "lib/Emit/Cuda/TensorCores.h"
#include "lib/Emit/Cuda/ThreadMap.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace suffuse;

static constexpr unsigned globalSpace = 1, sharedSpace = 3;

Value TensorCores::getSharedMemory() {
  constexpr StringLiteral name = "shared_memory";
  auto device =
      b.getBlock()->getParentOp()->getParentOfType<gpu::GPUModuleOp>();
  auto global = device.lookupSymbol<LLVM::GlobalOp>(name);
  if (!global) {
    auto builder = OpBuilder::atBlockBegin(device.getBody());
    global = LLVM::GlobalOp::create(
        builder, b.getLoc(), LLVM::LLVMArrayType::get(b.getI8Type(), 0),
        /*isConstant=*/false, LLVM::Linkage::External, name, Attribute(),
        accessBytes, sharedSpace);
  }
  return LLVM::AddressOfOp::create(b, global);
}

Value TensorCores::getGlobalMemory(Value buffer) {
  Value address = arith::IndexCastOp::create(
      b, b.getI64Type(),
      memref::ExtractAlignedPointerAsIndexOp::create(b, buffer));
  return LLVM::IntToPtrOp::create(
      b, LLVM::LLVMPointerType::get(b.getContext(), globalSpace), address);
}

Value TensorCores::advance(Value pointer, Expr elements) {
  return LLVM::GEPOp::create(b, pointer.getType(),
                             b.getIntegerType(element.getIntOrFloatBitWidth()),
                             pointer, ValueRange(elements.getValue()));
}

void TensorCores::copyRun(Value to, Value from, int64_t run, Expr exist) {
  int64_t bytes = run * getElementBytes(element);
  if (bytes > 2) {
    Value size = arith::SelectOp::create(
        b, exist.getValue(), arith::ConstantIntOp::create(b, bytes, 32),
        arith::ConstantIntOp::create(b, 0, 32));
    NVVM::CpAsyncOp::create(b, to, from, bytes,
                            bytes == accessBytes
                                ? NVVM::LoadCacheModifierKind::CG
                                : NVVM::LoadCacheModifierKind::CA,
                            size);
    return;
  }
  // No asynchronous copy is so short.
  Type bits = b.getI16Type();
  auto read = [&](OpBuilder &, Location) {
    scf::YieldOp::create(b, LLVM::LoadOp::create(b, bits, from).getResult());
  };
  auto skip = [&](OpBuilder &, Location) {
    scf::YieldOp::create(b,
                         arith::ConstantIntOp::create(b, bits, 0).getResult());
  };
  LLVM::StoreOp::create(
      b, scf::IfOp::create(b, exist.getValue(), read, skip).getResult(0), to);
}

Value TensorCores::asPair(Value bits) {
  Type type =
      element.isF16() ? Type(VectorType::get(2, element)) : b.getI32Type();
  return b.createOrFold<LLVM::BitcastOp>(type, bits);
}

Value TensorCores::roundPair(Expr low, Expr high) {
  Value both = vector::FromElementsOp::create(
      b, VectorType::get(2, b.getF32Type()),
      ValueRange{low.getValue(), high.getValue()});
  return wrap(both).cast<arith::TruncFOp>(element).getValue();
}

SmallVector<Value> TensorCores::loadMatrices(Value pointer,
                                             NVVM::MMALayout layout) {
  constexpr int64_t count = 4;
  Value all = NVVM::LdMatrixOp::create(
      b,
      LLVM::LLVMStructType::getLiteral(
          b.getContext(), SmallVector<Type>(count, b.getI32Type())),
      pointer, count, layout, b.getAttr<NVVM::LdStMatrixShapeAttr>(8, 8),
      NVVM::LdStMatrixEltType::B16);
  return llvm::map_to_vector(dimRange(0, count), [&](int64_t i) {
    return asPair(LLVM::ExtractValueOp::create(b, all, i));
  });
}

void TensorCores::multiplyTiles(ArrayRef<Value> left, ArrayRef<Value> right,
                                MutableArrayRef<Expr> sums) {
  NVVM::MMATypes type =
      element.isF16() ? NVVM::MMATypes::f16 : NVVM::MMATypes::bf16;
  Value after = NVVM::MmaOp::create(
      b,
      LLVM::LLVMStructType::getLiteral(
          b.getContext(), SmallVector<Type>(elementsOfTile, b.getF32Type())),
      left, right,
      llvm::map_to_vector(sums, [](Expr sum) { return sum.getValue(); }),
      {tileRows, tileColumns, tileDepth}, std::nullopt, std::nullopt,
      std::array{type, type},
      std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
  for (auto [i, sum] : llvm::enumerate(sums))
    sum = wrap(LLVM::ExtractValueOp::create(b, after, i));
}
