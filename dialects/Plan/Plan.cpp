//===- Plan.cpp - The plan dialect, its syntax and its instructions -------===//

#include "dialects/Plan/Plan.h"
#include "dialects/Plan/MemoryOrder.h"
#include "lib/Bundle/LibraryCalls.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"

using namespace suffuse;
using namespace suffuse::plan;

/// `[(d0, d1) -> (d0 * 32 + d1)]`, in place and never through an alias.
static ParseResult parsePosition(OpAsmParser &parser, AffineMapAttr &position) {
  AffineMap map;
  if (parser.parseLSquare() || parser.parseAffineMap(map))
    return failure();
  position = AffineMapAttr::get(map);
  return parser.parseRSquare();
}

static void printPosition(OpAsmPrinter &printer, Operation *,
                          AffineMapAttr position) {
  printer << "[" << position.getValue() << "]";
}

/// `(sum f32, max f32)`.
static ParseResult parseReductions(OpAsmParser &parser, ArrayAttr &kinds,
                                   SmallVectorImpl<Type> &types) {
  SmallVector<Attribute> parsed;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Paren, [&] {
        auto kind = FieldParser<graph::Reduction>::parse(parser);
        if (failed(kind))
          return ParseResult(failure());
        parsed.push_back(graph::ReductionAttr::get(parser.getContext(), *kind));
        return parser.parseType(types.emplace_back());
      }))
    return failure();
  kinds = parser.getBuilder().getArrayAttr(parsed);
  return success();
}

static void printReductions(OpAsmPrinter &printer, SweepOp op, ArrayAttr,
                            TypeRange types) {
  printer << "(";
  llvm::interleaveComma(llvm::seq(types.size()), printer, [&](size_t i) {
    printer << stringifyEnum(op.getKind(i)) << " " << types[i];
  });
  printer << ")";
}

#include "dialects/Plan/PlanDialect.cpp.inc"
#include "dialects/Plan/PlanEnums.cpp.inc"
#include "dialects/Plan/PlanInterfaces.cpp.inc"

#define GET_OP_CLASSES
#include "dialects/Plan/PlanOps.cpp.inc"

void PlanDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "dialects/Plan/PlanOps.cpp.inc"
      >();
}

static bool liesInside(Value part, int64_t offset, Value whole) {
  return offset >= 0 && offset <= getSpan(whole) - getSpan(part);
}

LogicalResult AliasOp::verify() {
  if (liesInside(*this, getOffsetAttr().getInt(), getInput()))
    return success();
  return emitOpError("reaches outside its input");
}

LogicalResult JoinOp::verify() {
  if (getOffsets().size() != getParts().size())
    return emitOpError("expects an offset for each part");
  int64_t count = 0;
  for (auto [part, offset] : llvm::zip(getParts(), getOffsets())) {
    if (!liesInside(part, offset, *this))
      return emitOpError("has a part that reaches outside its result");
    if (!part.hasOneUse() || !isa<OpResult>(part) ||
        part.getParentBlock() != (*this)->getBlock())
      return emitOpError("expects parts that are computed for it alone");
    count += countOf(part);
  }
  if (count != countOf(*this))
    return emitOpError("expects its parts to fill its result");
  return success();
}

LogicalResult LinearGroupOp::verify() {
  if (getNumResults() > 0 && getRhs().size() == getNumResults() &&
      (getBiases().empty() || getBiases().size() == getNumResults()))
    return success();
  return emitOpError("expects a right-hand side for each result, and a bias "
                     "for each or for none");
}

LogicalResult BufferOp::verify() {
  bool needsSource = getSpace() == Space::Port || getSpace() == Space::Constant;
  if (needsSource == getSource().has_value())
    return success();
  return emitOpError("names a source exactly if it is a port or a constant");
}

LogicalResult CallOp::verify() {
  if (!findCallKind(getKind()))
    return emitOpError("has the unknown kind ") << getKindAttr();
  if (DictionaryAttr parameters = getParametersAttr())
    for (NamedAttribute parameter : parameters)
      if (!isa<DenseI64ArrayAttr>(parameter.getValue()))
        return emitOpError("expects an array<i64> for ") << parameter.getName();
  return success();
}

void LaunchOp::getEffects(
    SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  for (OpOperand &buffer : getBuffersMutable()) {
    if (buffer.getOperandNumber() + getWritten() < getBuffers().size())
      effects.emplace_back(MemoryEffects::Read::get(), &buffer);
    else
      effects.emplace_back(MemoryEffects::Write::get(), &buffer);
  }
}

LogicalResult WaitOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (auto route =
          symbols.lookupNearestSymbolFrom<dist::RouteOp>(*this, getRouteAttr());
      route && route.getKind() == dist::ExchangeKind::Send)
    return success();
  for (Operation *op = (*this)->getPrevNode(); op; op = op->getPrevNode())
    if (auto start = dyn_cast<StartOp>(op);
        start && start.getRoute() == getRoute())
      return success();
  return emitOpError("waits for ")
         << getRouteAttr() << ", which this block has not started";
}

/// Checks that `buffers` hold the elements that the kernel's arguments do.
static LogicalResult verifyKernelCall(SymbolTableCollection &symbols,
                                      Operation *op, FlatSymbolRefAttr name,
                                      ValueRange buffers, int64_t written) {
  auto kernel = dyn_cast_or_null<KernelOpInterface>(
      symbols.lookupNearestSymbolFrom(op, name));
  if (!kernel)
    return op->emitOpError("expects ") << name << " to be a kernel";
  SmallVector<Type> flat = llvm::map_to_vector(buffers, [](Value buffer) {
    return Type(MemRefType::get(
        getSpan(buffer), cast<ShapedType>(buffer.getType()).getElementType()));
  });
  if (!llvm::equal(flat, kernel.getBufferTypes()))
    return op->emitOpError("passes (")
           << flat << "), which " << name << " does not take";
  if (kernel.countWritten() > written)
    return op->emitOpError("has ")
           << name << " write " << written << " of its buffers, but it writes "
           << kernel.countWritten();
  return success();
}

LogicalResult DispatchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  SmallVector<Value> buffers(getOperands());
  llvm::append_range(buffers, getResults());
  return verifyKernelCall(symbols, *this, getKernelAttr(), buffers,
                          getNumResults());
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (getGapped() &&
      !symbols.lookupNearestSymbolFrom<KernelOp>(*this, getGappedAttr()))
    return emitOpError("expects ") << getGappedAttr() << " to be a kernel";
  return verifyKernelCall(symbols, *this, getKernelAttr(), getOperands(),
                          getWritten());
}

LogicalResult CallOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (!getFallback())
    return success();
  return verifyKernelCall(symbols, *this, getFallbackAttr(), getOperands(),
                          std::ssize(getOutputs()));
}
