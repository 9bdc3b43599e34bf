//===- LaneEmitter.cpp - A kernel's scalar body, on several points at once ===//

#include "lib/Emit/LaneEmitter.h"
#include "dialects/Graph/Builder.h"
#include "lib/Emit/Math/Math.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace suffuse;
using graph::Reduction;

static constexpr int64_t maxShuffledVectors = 4;

static Type getStorageElement(Type element) {
  if (element.isInteger(1) || isNarrowFloat(element))
    return IntegerType::get(element.getContext(), 8 * getElementBytes(element));
  return element;
}

SmallVector<Type> suffuse::getStorageTypes(Operation *kernel) {
  SmallVector<Type> types;
  for (MemRefType type :
       cast<plan::KernelOpInterface>(kernel).getBufferTypes()) {
    types.push_back(MemRefType::get(type.getShape(),
                                    getStorageElement(type.getElementType())));
  }
  return types;
}

int64_t suffuse::getAlignment(Operation *access, int64_t lanes,
                              ArrayRef<int64_t> alignments) {
  BlockArgument buffer = plan::getBuffer(access);
  int64_t laneDim =
      access->getParentOfType<plan::KernelOp>().getContiguousDim();
  int64_t elements =
      plan::getDivisor(plan::getPosition(access), laneDim, lanes);
  if (auto load = dyn_cast<plan::LoadOp>(access); load && load.getShift()) {
    APInt stride(64, 1);
    matchPattern(load.getShift(), m_Op<arith::MulIOp>(matchers::m_Any(),
                                                      m_ConstantInt(&stride)));
    elements = std::gcd(elements, stride.getSExtValue());
  }
  return std::gcd(alignments[buffer.getArgNumber()],
                  elements * getElementBytes(getElementTypeOrSelf(buffer)));
}

static bool isVector(Value value) {
  return value && isa<VectorType>(value.getType());
}

/// A scalar or a vector of `element`, as `type` is.
static Type withElement(Type type, Type element) {
  auto vector = dyn_cast<VectorType>(type);
  return vector ? vector.clone(element) : element;
}

static Value getConstant(ImplicitLocOpBuilder &b, TypedAttr element,
                         Type type) {
  if (auto vector = dyn_cast<VectorType>(type))
    element = DenseElementsAttr::get(vector, Attribute(element));
  return arith::ConstantOp::create(b, element);
}

static Value getZero(ImplicitLocOpBuilder &b, Type type) {
  return arith::ConstantOp::create(b, b.getZeroAttr(type));
}

static Value isMultiple(ImplicitLocOpBuilder &b, Value value, int64_t divisor) {
  Type type = value.getType();
  Value rest = arith::RemUIOp::create(
      b, value, getConstant(b, b.getIntegerAttr(type, divisor), type));
  return arith::CmpIOp::create(b, arith::CmpIPredicate::eq, rest,
                               getZero(b, type));
}

/// Converts between indices and signed integers.
static Value castInteger(ImplicitLocOpBuilder &b, Value value, Type element) {
  Type from = getElementTypeOrSelf(value);
  Type type = withElement(value.getType(), element);
  if (from == element)
    return value;
  if (from.isIndex() || element.isIndex())
    return arith::IndexCastOp::create(b, type, value);
  if (from.getIntOrFloatBitWidth() < element.getIntOrFloatBitWidth())
    return arith::ExtSIOp::create(b, type, value);
  return arith::TruncIOp::create(b, type, value);
}

LaneEmitter::LaneEmitter(ImplicitLocOpBuilder &b, plan::KernelOp kernel,
                         ValueRange buffers, int64_t lanes,
                         ArrayRef<int64_t> alignments)
    : extents(kernel.getExtents()), b(b), alignments(alignments),
      laneDim(kernel.getContiguousDim()), lanes(lanes) {
  point.resize(extents.size());
  values.map(kernel.getBody().getArguments(), buffers);
}

Value LaneEmitter::getVector(Value value) {
  if (isVector(value))
    return value;
  return vector::BroadcastOp::create(b, VectorType::get(lanes, value.getType()),
                                     value);
}

Value LaneEmitter::getFirstLanes(int64_t count) {
  SmallVector<bool> mask(count, true);
  mask.resize(lanes, false);
  return arith::ConstantOp::create(b, b.getBoolVectorAttr(mask));
}

Value LaneEmitter::both(Value x, Value y) {
  if (!x || !y)
    return x ? x : y;
  return arith::AndIOp::create(b, x, y);
}

//===----------------------------------------------------------------------===//
// Reductions
//===----------------------------------------------------------------------===//

SmallVector<Value> LaneEmitter::getIdentities(plan::SweepOp sweep) {
  SmallVector<Value> identities;
  for (auto [i, type] : llvm::enumerate(sweep.getResultTypes()))
    identities.push_back(getConstant(b,
                                     graph::getIdentity(sweep.getKind(i), type),
                                     VectorType::get(lanes, type)));
  return identities;
}

SmallVector<Value> LaneEmitter::accumulate(plan::SweepOp sweep,
                                           ValueRange totals) {
  Operation &yield = sweep.getBody().front().back();
  SmallVector<Value> next;
  for (auto [i, total] : llvm::enumerate(totals)) {
    Value term = getVector(values.lookup(yield.getOperand(i)));
    next.push_back(combine(sweep.getKind(i), total, term));
    for (Value mask : {isActive, activeLanes})
      if (mask)
        next.back() = arith::SelectOp::create(b, mask, next.back(), total);
  }
  return next;
}

Value LaneEmitter::combine(Reduction kind, Value x, Value y) {
  using arith::AtomicRMWKind;
  auto choose = [&](AtomicRMWKind sum, AtomicRMWKind max, AtomicRMWKind min) {
    if (kind == Reduction::Sum)
      return arith::getReductionOp(sum, b, b.getLoc(), x, y);
    return arith::getReductionOp(kind == Reduction::Max ? max : min, b,
                                 b.getLoc(), x, y);
  };
  Type element = getElementTypeOrSelf(x);
  if (isa<FloatType>(element))
    return choose(AtomicRMWKind::addf, AtomicRMWKind::maximumf,
                  AtomicRMWKind::minimumf);
  if (element.isInteger(1))
    return choose(AtomicRMWKind::addi, AtomicRMWKind::ori, AtomicRMWKind::andi);
  return choose(AtomicRMWKind::addi, AtomicRMWKind::maxs, AtomicRMWKind::mins);
}

Value LaneEmitter::combineLanes(Reduction kind, Value vector) {
  for (int64_t half = lanes / 2; half > 0; half /= 2) {
    Value low = vector::ShuffleOp::create(b, vector, vector, dimRange(0, half));
    Value high =
        vector::ShuffleOp::create(b, vector, vector, dimRange(half, 2 * half));
    vector = combine(kind, low, high);
  }
  return vector::ExtractOp::create(b, vector, 0);
}

//===----------------------------------------------------------------------===//
// Positions and memory
//===----------------------------------------------------------------------===//

static Value evaluate(ImplicitLocOpBuilder &b, AffineExpr expr,
                      ArrayRef<Value> dims, Type type) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return getConstant(
        b, b.getIntegerAttr(getElementTypeOrSelf(type), constant.getValue()),
        type);
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return dims[dim.getPosition()];
  auto binary = cast<AffineBinaryOpExpr>(expr);
  Value left = evaluate(b, binary.getLHS(), dims, type);
  Value right = evaluate(b, binary.getRHS(), dims, type);
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return arith::AddIOp::create(b, left, right);
  case AffineExprKind::Mul:
    return arith::MulIOp::create(b, left, right);
  case AffineExprKind::Mod:
    return arith::RemUIOp::create(b, left, right);
  default:
    return arith::DivUIOp::create(b, left, right);
  }
}

Value LaneEmitter::emitPosition(AffineExpr position, bool inEachLane) {
  // A target that counts in indices has scalars of that width for free.
  Type element =
      b.getIntegerType(plan::fitsIn32Bits(position, extents) ? 32 : 64);
  if (!inEachLane && point.front().getType().isIndex())
    element = b.getIndexType();
  Type type = inEachLane ? VectorType::get(lanes, element) : element;

  SmallVector<Value> dims(point.size());
  for (auto [dim, index] : llvm::enumerate(dims)) {
    if (!position.isFunctionOfDim(dim))
      continue;
    index = castInteger(b, point[dim], element);
    if (inEachLane)
      index = getVector(index);
  }
  if (inEachLane && dims[laneDim]) {
    SmallVector<Attribute> steps;
    for (int64_t lane = 0; lane < lanes; ++lane)
      steps.push_back(b.getIntegerAttr(element, lane));
    dims[laneDim] = arith::AddIOp::create(
        b, dims[laneDim],
        arith::ConstantOp::create(
            b, DenseElementsAttr::get(cast<VectorType>(type), steps)));
  }
  return evaluate(b, position, dims, type);
}

Value LaneEmitter::getShift(Operation *access) const {
  auto load = dyn_cast<plan::LoadOp>(access);
  return load && load.getShift() ? values.lookup(load.getShift()) : Value();
}

Value LaneEmitter::emitShiftedPosition(Operation *access, bool inEachLane) {
  Value position = emitPosition(plan::getPosition(access), inEachLane);
  Value shift = getShift(access);
  if (!shift)
    return position;
  position = castInteger(b, position, b.getI64Type());
  return arith::AddIOp::create(b, position,
                               inEachLane ? getVector(shift) : shift);
}

Value LaneEmitter::emitFirstIndex(Operation *access) {
  return castInteger(b, emitShiftedPosition(access, false), b.getIndexType());
}

llvm::MaybeAlign LaneEmitter::getKnownAlignment(Operation *access) const {
  return llvm::MaybeAlign(
      alignments.empty() ? 0 : getAlignment(access, lanes, alignments));
}

/// Where each lane's element lies beside the first lane's, if that is the same
/// in every vector. Otherwise empty.
Dims LaneEmitter::getLaneOffsets(AffineExpr position) const {
  AffineExpr index = getAffineDimExpr(laneDim, position.getContext());
  Dims vectors = extents, offsets;
  vectors[laneDim] = llvm::divideCeil(extents[laneDim], lanes);
  for (int64_t lane = 0; lane < lanes; ++lane) {
    auto offset = dyn_cast<AffineConstantExpr>(
        plan::simplifyPosition(position.replace(index, index * lanes + lane) -
                                   position.replace(index, index * lanes),
                               vectors));
    if (!offset)
      return {};
    offsets.push_back(offset.getValue());
  }
  return offsets;
}

/// A GPU would split a masked load into its elements. So this finds where the
/// `span` elements that begin `lowest` after the first lane's lie in one
/// aligned run of the buffer, if they always do.
std::optional<int64_t> LaneEmitter::findAlignedRun(plan::LoadOp op,
                                                   int64_t lowest,
                                                   int64_t span) const {
  auto run = static_cast<int64_t>(llvm::PowerOf2Ceil(span));
  if (alignments.empty() || extents[laneDim] % lanes != 0 ||
      op.getBuffer().getType().getNumElements() % run != 0)
    return std::nullopt;
  AffineExpr index = getAffineDimExpr(laneDim, op.getContext());
  Dims vectors = extents;
  vectors[laneDim] /= lanes;
  AffineExpr start = plan::getPosition(op).replace(index, index * lanes);
  auto skipped = dyn_cast<AffineConstantExpr>(
      plan::simplifyPosition((start + lowest) % run, vectors));
  if (!skipped || skipped.getValue() + span > run)
    return std::nullopt;
  return skipped.getValue();
}

/// Elements that lie close together, as a rotation's pairs do, are loaded as
/// they lie and then shuffled. Returns null for any others.
Value LaneEmitter::emitShuffledRead(plan::LoadOp op, VectorType type,
                                    Value laneMask) {
  AffineExpr position = plan::getPosition(op);
  auto [first, last] = plan::getRange(position, extents);
  bool isInside =
      first >= 0 && last < op.getBuffer().getType().getNumElements();
  if (activeLanes || op.getShift() || (laneMask && !isInside))
    return {};
  Dims offsets = getLaneOffsets(position);
  if (offsets.empty())
    return {};
  int64_t lowest = *llvm::min_element(offsets);
  int64_t span = *llvm::max_element(offsets) - lowest + 1;
  if (span > maxShuffledVectors * lanes)
    return {};

  SmallVector<bool> needed(llvm::PowerOf2Ceil(span));
  std::optional<int64_t> skipped =
      isInside ? findAlignedRun(op, lowest, span) : std::nullopt;
  lowest -= skipped.value_or(0);
  for (int64_t &offset : offsets) {
    offset -= lowest;
    needed[offset] = true;
  }
  VectorType wide = VectorType::get(std::ssize(needed), type.getElementType());
  Value buffer = values.lookup(op.getBuffer()), start = emitFirstIndex(op);
  start = arith::AddIOp::create(b, start,
                                arith::ConstantIndexOp::create(b, lowest));
  Value loaded;
  if (skipped) {
    int64_t bytes = std::ssize(needed) * getElementBytes(op.getType());
    loaded = vector::LoadOp::create(
        b, wide, buffer, start, /*nontemporal=*/false,
        llvm::Align(
            std::gcd(bytes, alignments[plan::getBuffer(op).getArgNumber()])));
  } else {
    Value mask = arith::ConstantOp::create(b, b.getBoolVectorAttr(needed));
    loaded = vector::MaskedLoadOp::create(b, wide, buffer, start, mask,
                                          getZero(b, wide));
  }
  loaded = vector::ShuffleOp::create(b, loaded, loaded, offsets);
  return laneMask
             ? arith::SelectOp::create(b, laneMask, loaded, getZero(b, type))
             : loaded;
}

Value LaneEmitter::emitRead(plan::LoadOp op, Type type, Value laneMask) {
  Value buffer = values.lookup(op.getBuffer());
  if (!isa<VectorType>(type))
    return memref::LoadOp::create(b, buffer, emitFirstIndex(op));

  auto vector = cast<VectorType>(type);
  Value zeros = getZero(b, type);
  if (plan::getStride(plan::getPosition(op), laneDim) != 1 ||
      isVector(getShift(op))) {
    if (Value shuffled = emitShuffledRead(op, vector, laneMask))
      return shuffled;
    Value indices = emitShiftedPosition(op, /*inEachLane=*/true);
    Value base = getZero(b, b.getIndexType());
    return vector::GatherOp::create(b, vector, buffer, base, indices,
                                    laneMask ? laneMask : getFirstLanes(lanes),
                                    zeros);
  }
  Value index = emitFirstIndex(op);
  if (laneMask)
    return vector::MaskedLoadOp::create(b, vector, buffer, index, laneMask,
                                        zeros);
  return vector::LoadOp::create(b, vector, buffer, index, /*nontemporal=*/false,
                                getKnownAlignment(op));
}

Value LaneEmitter::emitLoad(plan::LoadOp op) {
  Value mask = op.getMask() ? values.lookup(op.getMask()) : Value();
  Value guard = both(isActive, isVector(mask) ? Value() : mask);
  Value laneMask = both(activeLanes, isVector(mask) ? mask : Value());
  Type type = getStorageElement(op.getType());
  if (isVector(mask) || isVector(getShift(op)) ||
      plan::getPosition(op).isFunctionOfDim(laneDim))
    type = VectorType::get(lanes, type);

  Value loaded;
  if (guard) {
    auto read = [&](OpBuilder &, Location) {
      scf::YieldOp::create(b, emitRead(op, type, laneMask));
    };
    auto skip = [&](OpBuilder &, Location) {
      scf::YieldOp::create(b, getZero(b, type));
    };
    loaded = scf::IfOp::create(b, guard, read, skip).getResult(0);
  } else {
    loaded = emitRead(op, type, laneMask);
  }
  if (op.getType().isInteger(1))
    return arith::CmpIOp::create(b, arith::CmpIPredicate::ne, loaded,
                                 getZero(b, type));
  return b.createOrFold<arith::BitcastOp>(withElement(type, op.getType()),
                                          loaded);
}

/// LLVM 22 for AVX-512 turns a masked store of one truncated integer into a
/// store of the integer before truncation, which overwrites its neighbours. So
/// integers, which include narrow floats, go as a shorter vector.
void LaneEmitter::emitTailStore(Value buffer, Value index, Value vector) {
  if (isa<FloatType>(getElementTypeOrSelf(vector))) {
    vector::MaskedStoreOp::create(b, buffer, index, activeLanes, vector);
    return;
  }
  Value tail =
      vector::ShuffleOp::create(b, vector, vector, dimRange(0, tailLanes));
  vector::StoreOp::create(b, tail, buffer, index);
}

void LaneEmitter::emitPrefetch(Operation *access, int64_t dim, int64_t steps) {
  llvm::SaveAndRestore ahead(
      point[dim], b.createOrFold<arith::AddIOp>(
                      point[dim], arith::ConstantIndexOp::create(b, steps)));
  Value buffer = values.lookup(plan::getBuffer(access));
  Value first = emitFirstIndex(access);
  int64_t line = cacheLineBytes / getElementBytes(getElementTypeOrSelf(buffer));
  for (int64_t lane = 0; lane < lanes; lane += line)
    memref::PrefetchOp::create(
        b, buffer,
        b.createOrFold<arith::AddIOp>(first,
                                      arith::ConstantIndexOp::create(b, lane)),
        /*isWrite=*/false, /*localityHint=*/3, /*isDataCache=*/true);
}

void LaneEmitter::setTail(int64_t count) {
  tailLanes = count;
  activeLanes = count ? getFirstLanes(count) : Value();
}

void LaneEmitter::emitStore(plan::StoreOp op) {
  OpBuilder::InsertionGuard restore(b);
  if (isActive)
    b.setInsertionPoint(
        scf::IfOp::create(b, isActive, /*withElseRegion=*/false).thenYield());
  Value buffer = values.lookup(op.getBuffer());
  Value value = values.lookup(op.getValue());
  Type stored = withElement(value.getType(), getElementTypeOrSelf(buffer));
  value = op.getValue().getType().isInteger(1)
              ? arith::ExtUIOp::create(b, stored, value)
              : b.createOrFold<arith::BitcastOp>(stored, value);

  Value index = emitFirstIndex(op);
  if (!plan::getPosition(op).isFunctionOfDim(laneDim))
    memref::StoreOp::create(
        b, isVector(value) ? vector::ExtractOp::create(b, value, 0) : value,
        buffer, index);
  else if (activeLanes)
    emitTailStore(buffer, index, getVector(value));
  else if (streamed.contains(op))
    vector::StoreOp::create(b, getVector(value), buffer, index,
                            /*nontemporal=*/true, llvm::Align(cacheLineBytes));
  else
    vector::StoreOp::create(b, getVector(value), buffer, index,
                            /*nontemporal=*/false, getKnownAlignment(op));
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

/// Whether `op` tests for a piece of a concat that starts and ends between
/// vectors. Its loads then need a branch rather than a mask for each lane.
bool LaneEmitter::comparesAllLanesAlike(Operation *op) const {
  auto compare = dyn_cast<arith::CmpIOp>(op);
  APInt bound;
  if (!compare || compare.getPredicate() != arith::CmpIPredicate::ult ||
      !compare.getLhs().getDefiningOp<plan::IndexOp>() ||
      !matchPattern(compare.getRhs(), m_ConstantInt(&bound)))
    return false;
  AffineExpr position = plan::getPosition(compare.getLhs().getDefiningOp());
  return plan::getStride(position, laneDim) == 1 && bound.urem(lanes) == 0 &&
         plan::getDivisor(position, laneDim, lanes) % lanes == 0;
}

/// Whether the integer `value` grows by one from each lane to the next.
bool LaneEmitter::countsLanes(Value value) const {
  if (auto index = value.getDefiningOp<plan::IndexOp>())
    return plan::getStride(plan::getPosition(index), laneDim) == 1;
  auto sum = value.getDefiningOp<arith::AddIOp>();
  auto isOffset = [&](Value counter, Value offset) {
    return !isVector(values.lookup(offset)) && countsLanes(counter);
  };
  return sum && (isOffset(sum.getLhs(), sum.getRhs()) ||
                 isOffset(sum.getRhs(), sum.getLhs()));
}

/// Lanes share their blocks where the first lane starts one. On a shard, that
/// may depend on the rank.
Value LaneEmitter::emitRandom(graph::RandomOp op) {
  bool isNormal = op.getDistribution() == graph::Distribution::Normal;
  SmallVector<Value> operands = llvm::map_to_vector(
      op->getOperands(), [&](Value operand) { return values.lookup(operand); });
  auto drawEach = [&] {
    SmallVector<Value> all = operands;
    if (llvm::any_of(all, isVector))
      for (Value &operand : all)
        operand = getVector(operand);
    return buildRandom(b, b.getLoc(), isNormal,
                       {all[0], all[1], all[2], all[3], all[4]});
  };
  Value element = op->getOperands().back();
  if (lanes % drawsOfBlock != 0 || !countsLanes(element) ||
      llvm::count_if(operands, isVector) > 1)
    return drawEach();

  Value first = vector::ExtractOp::create(b, operands.back(), 0);
  auto drawRun = [&] {
    return buildRandomRun(
        b, b.getLoc(), isNormal,
        {operands[0], operands[1], operands[2], operands[3], first}, lanes);
  };
  if (AffineExpr position = plan::getPosition(element.getDefiningOp());
      position &&
      plan::getDivisor(position, laneDim, lanes) % drawsOfBlock == 0)
    return drawRun();
  return scf::IfOp::create(
             b, isMultiple(b, first, drawsOfBlock),
             [&](OpBuilder &, Location) { scf::YieldOp::create(b, drawRun()); },
             [&](OpBuilder &, Location) {
               scf::YieldOp::create(b, drawEach());
             })
      .getResult(0);
}

Value LaneEmitter::emitElementwise(Operation *op) {
  SmallVector<Value> operands = llvm::map_to_vector(
      op->getOperands(), [&](Value operand) { return values.lookup(operand); });
  if (comparesAllLanesAlike(op))
    operands[0] = vector::ExtractOp::create(b, operands[0], 0);

  Type type = op->getResult(0).getType();
  if (llvm::any_of(operands, isVector)) {
    type = VectorType::get(lanes, type);
    for (Value &operand : operands)
      operand = getVector(operand);
  }
  return graph::GraphBuilder(b, b.getLoc()).recreate(op, operands, type);
}

void LaneEmitter::emit(Operation *op) {
  b.setLoc(op->getLoc());
  if (auto store = dyn_cast<plan::StoreOp>(op))
    return emitStore(store);

  Value result;
  if (auto load = dyn_cast<plan::LoadOp>(op))
    result = emitLoad(load);
  else if (auto random = dyn_cast<graph::RandomOp>(op))
    result = emitRandom(random);
  else if (AffineExpr position = plan::getPosition(op))
    result = castInteger(
        b, emitPosition(position, position.isFunctionOfDim(laneDim)),
        b.getI64Type());
  else
    result = emitElementwise(op);
  values.map(op->getResult(0), result);
}
