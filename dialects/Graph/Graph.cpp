//===- Graph.cpp - The graph dialect and facts about its ops --------------===//

#include "dialects/Graph/Graph.h"
#include "dialects/Graph/Elementwise.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace suffuse;
using namespace suffuse::graph;

/// The result's type is written only where it is not the input's.
static ParseResult parseOneOrTwo(OpAsmParser &parser, Type &input,
                                 Type &result) {
  if (parser.parseType(input))
    return failure();
  result = input;
  return failed(parser.parseOptionalArrow()) ? success()
                                             : parser.parseType(result);
}

static void printOneOrTwo(OpAsmPrinter &printer, Operation *, Type input,
                          Type result) {
  printer << input;
  if (result != input)
    printer << " -> " << result;
}

#include "dialects/Graph/GraphDialect.cpp.inc"
#include "dialects/Graph/GraphEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "dialects/Graph/GraphAttrs.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "dialects/Graph/GraphTypes.cpp.inc"

#define GET_OP_CLASSES
#include "dialects/Graph/GraphOps.cpp.inc"

void GraphDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dialects/Graph/GraphAttrs.cpp.inc"
      >();
  addTypes<TableType>();
  addOperations<
#define GET_OP_LIST
#include "dialects/Graph/GraphOps.cpp.inc"
      >();
}

Operation *GraphDialect::materializeConstant(OpBuilder &builder,
                                             Attribute value, Type type,
                                             Location loc) {
  return arith::ConstantOp::materialize(builder, value, type, loc);
}

LogicalResult GraphDialect::verifyOperationAttribute(Operation *op,
                                                     NamedAttribute attribute) {
  StringRef name = attribute.getName();
  if (isa<ModuleOp>(op) &&
      ((name == targetAttrName && isa<TargetAttr>(attribute.getValue())) ||
       (name == numericsAttrName && isa<NumericsAttr>(attribute.getValue()))))
    return success();
  return op->emitError(
             "expected a module's 'graph.target = #graph.target<...>' "
             "or 'graph.numerics = #graph.numerics<...>', but got ")
         << attribute.getName() << " = " << attribute.getValue();
}

template <typename Attr>
static Attr findAround(Operation *op, StringRef name) {
  for (; op; op = op->getParentOp())
    if (auto attr = op->getAttrOfType<Attr>(name))
      return attr;
  return {};
}

TargetAttr TargetAttr::of(Operation *op) {
  auto given = findAround<TargetAttr>(op, targetAttrName);
  return given ? given : get(op->getContext(), "cpu", 128, false, false, false);
}

bool TargetAttr::multipliesFloat8() const {
  StringRef model = getModel();
  unsigned capability = 0;
  return isCuda() && model.consume_front("sm_") &&
         !model.consumeInteger(10, capability) && capability >= 89;
}

LogicalResult TargetAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 StringRef name, unsigned vectorBits, bool,
                                 bool, bool) {
  if (!llvm::is_contained({"cpu", "cuda"}, name.split(':').first))
    return emitError() << "unknown target '" << name
                       << "': expected cpu or cuda";
  if (!llvm::is_contained({128U, 256U, 512U}, vectorBits))
    return emitError() << "a vector register has 128, 256 or 512 bits, not "
                       << vectorBits;
  return success();
}

NumericsAttr NumericsAttr::of(Operation *op) {
  auto given = findAround<NumericsAttr>(op, numericsAttrName);
  return given ? given : get(op->getContext(), true, true, true, false, false);
}

bool graph::isElementwise(Operation *op) {
  return withElementwiseOps(
      [op]<typename... Ops>() { return isa<Ops...>(op); });
}

bool graph::roundsSums(Operation *op) {
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return reduce.getKind() == Reduction::Sum &&
           isa<FloatType>(elementOf(reduce));
  return op->hasTrait<Product>() || isa<NormOp>(op);
}

bool graph::isSplat(Operation *op) {
  auto constant = dyn_cast_or_null<arith::ConstantOp>(op);
  return constant && isa<SplatElementsAttr>(constant.getValue());
}

bool graph::enlarges(Operation *op) {
  auto getLargest = [](TypeRange types) {
    int64_t largest = 1;
    for (Type type : types)
      if (auto tensor = dyn_cast<RankedTensorType>(type))
        largest = std::max(largest, tensor.getNumElements());
    return largest;
  };
  return getLargest(op->getResultTypes()) > getLargest(op->getOperandTypes());
}

Signature graph::getSignature(Operation *op) {
  return {op->getName(), isa<WeightOp>(op) ? nullptr : op->getAttrDictionary(),
          FunctionType::get(op->getContext(), op->getOperandTypes(),
                            op->getResultTypes())};
}

Dims graph::getMomentsShape(NormKind kind, int64_t count,
                            ArrayRef<int64_t> input) {
  if (kind == NormKind::Group)
    return {input[0], count, 3};
  Dims shape(input.drop_back(count));
  shape.push_back(3);
  return shape;
}

TypedAttr graph::getIdentity(Reduction kind, Type elementType) {
  bool isMax = kind == Reduction::Max;
  if (!isMax && kind != Reduction::Min)
    return Builder(elementType.getContext()).getZeroAttr(elementType);
  if (auto type = dyn_cast<FloatType>(elementType))
    return FloatAttr::get(type,
                          APFloat::getInf(type.getFloatSemantics(), isMax));
  unsigned width = elementType.getIntOrFloatBitWidth();
  if (width == 1)
    return IntegerAttr::get(elementType, APInt(1, !isMax));
  return IntegerAttr::get(elementType, isMax ? APInt::getSignedMinValue(width)
                                             : APInt::getSignedMaxValue(width));
}

SmallVector<ReshapeGroup> graph::getReshapeGroups(ReshapeOp op) {
  ArrayRef<int64_t> input = shapeOf(op.getInput()), result = shapeOf(op);
  SmallVector<ReshapeGroup> groups;
  ReshapeGroup open;
  int64_t i = 0, r = 0, inputCount = 1, resultCount = 1;
  auto take = [](ArrayRef<int64_t> shape, int64_t &dim, int64_t &count,
                 Dims &group) {
    while (shape[dim] == 1)
      ++dim;
    count *= shape[dim];
    group.push_back(dim++);
  };
  while (std::min(inputCount, resultCount) < countOf(op)) {
    if (inputCount <= resultCount)
      take(input, i, inputCount, open.input);
    else
      take(result, r, resultCount, open.result);
    if (inputCount == resultCount)
      groups.push_back(std::exchange(open, {}));
  }
  return groups;
}

Window ResizeOp::getWindow(int64_t dim) {
  if (getNumerators())
    return {(*getNumerators())[dim], (*getDenominators())[dim],
            (*getPhases())[dim]};
  int64_t from = shapeOf(getInput())[dim], to = shapeOf(*this)[dim];
  return {from / std::gcd(from, to), to / std::gcd(from, to)};
}

ConvGeometry ConvOp::getGeometry() {
  auto fill = [&](std::optional<ArrayRef<int64_t>> given, int64_t fallback) {
    return given ? Dims(*given) : Dims(rankOf(getInput()) - 2, fallback);
  };
  return {fill(getStrides(), 1), fill(getDilations(), 1), fill(getPadLow(), 0),
          fill(getPadHigh(), 0)};
}

Window ConvOp::getWindow(int64_t dim) {
  return getGeometry().getWindow(dim, shapeOf(getFilter())[dim]);
}

Dims ConvOp::getWholeExtents() {
  if (getWhole())
    return Dims(*getWhole());
  Dims extents(shapeOf(*this).drop_front());
  extents.front() /= getGroups();
  return extents;
}

Dims ConvOp::getPhases() {
  return getPhase() ? Dims(*getPhase()) : Dims(rankOf(*this) - 2, 0);
}

int64_t ConvOp::getWinogradPoints() {
  // With fewer, the transforms cost more than they save.
  constexpr int64_t leastChannels = 16, leastPixels = 32, leastForSix = 12;
  ArrayRef<int64_t> filter = shapeOf(getFilter());
  ConvGeometry geometry = getGeometry();
  if (!NumericsAttr::of(*this).getWinograd() || filter.size() < 4 ||
      product(ArrayRef(geometry.strides).take_back(2)) > 1 ||
      filter[1] < leastChannels)
    return 0;
  Dims whole = getWholeExtents();
  bool takesSix = !isExact(*this);
  for (int64_t back : {-2, -1})
    takesSix &=
        whole.end()[back] >= leastForSix * geometry.dilations.end()[back];
  if (filter.take_back(2).equals({2, 2}))
    return takesSix ? 6 : 0;
  if (!filter.take_back(2).equals({3, 3}) ||
      product(ArrayRef(whole).take_back(2)) < leastPixels)
    return 0;
  return takesSix ? 6 : 4;
}

/// A phase sets ranks apart, so it is left out where it cannot keep the bits.
void ConvOp::setPartOf(ConvOp other, ArrayRef<int64_t> start) {
  if (Dims whole = other.getWholeExtents(); whole != getWholeExtents())
    setWhole(whole);
  if (other.getWinogradPoints() != 4)
    return;
  Dims phases = other.getPhases(), dilations = other.getGeometry().dilations;
  for (size_t i = phases.size() - 2; i < phases.size(); ++i)
    phases[i] = (phases[i] + start[i + 2]) % (2 * dilations[i]);
  if (phases != getPhases())
    setPhase(phases);
}

int64_t ConvOp::getGroups() {
  return shapeOf(getInput())[1] / shapeOf(getFilter())[1];
}

ConvGeometry ConvFilterGradOp::getGeometry() {
  return {Dims(getStrides()), Dims(getDilations()), Dims(getPadLow()),
          Dims(getPadHigh())};
}

Window ConvFilterGradOp::getWindow(int64_t dim) {
  return getGeometry().getWindow(dim, shapeOf(*this)[dim]);
}

int64_t ConvFilterGradOp::getGroups() {
  return shapeOf(getInput())[1] / shapeOf(*this)[1];
}
