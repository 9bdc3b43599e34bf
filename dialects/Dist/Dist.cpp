//===- Dist.cpp - The dist dialect and the constraints of its ops ---------===//

#include "dialects/Dist/Layout.h"

#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

#include <fmt/ranges.h>

using namespace suffuse;
using namespace suffuse::dist;

static ParseResult parseQuoted(OpAsmParser &parser, ExchangeKindAttr &attr) {
  SMLoc place = parser.getCurrentLocation();
  std::string name;
  if (parser.parseString(&name))
    return failure();
  std::optional<ExchangeKind> kind = symbolizeExchangeKind(name);
  if (!kind)
    return parser.emitError(place, "unknown kind of exchange '") << name << "'";
  attr = ExchangeKindAttr::get(parser.getContext(), *kind);
  return success();
}

static void printQuoted(OpAsmPrinter &printer, Operation *,
                        ExchangeKindAttr attr) {
  printer.printString(stringifyEnum(attr.getValue()));
}

#include "dialects/Dist/DistDialect.cpp.inc"
#include "dialects/Dist/DistEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "dialects/Dist/DistAttrs.cpp.inc"

#define GET_OP_CLASSES
#include "dialects/Dist/DistOps.cpp.inc"

namespace {
/// Prints each layout once, as an alias, since every type holds one.
struct DistAsmInterface : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Attribute attr, raw_ostream &os) const override {
    if (!isa<LayoutAttr>(attr))
      return AliasResult::NoAlias;
    os << "layout";
    return AliasResult::OverridableAlias;
  }
};
} // namespace

void DistDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dialects/Dist/DistAttrs.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "dialects/Dist/DistOps.cpp.inc"
      >();
  addInterfaces<DistAsmInterface>();
}

LogicalResult LinkAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                               StringAttr, FloatAttr latency,
                               FloatAttr bandwidth) {
  double seconds = latency.getValueAsDouble();
  double rate = bandwidth.getValueAsDouble();
  if (seconds >= 0 && seconds <= 1e3 && rate >= 1 && rate <= 1e18)
    return success();
  return emitError() << fmt::format(
             "a link needs a latency of 0 to 1000 seconds and a bandwidth of "
             "1 to 1e18 bytes a second, but got {} and {}",
             seconds, rate);
}

LogicalResult MeshOp::verify() {
  if (!getLinks())
    return success();
  auto names = llvm::map_to_vector(getMesh().getNames(),
                                   [](StringAttr name) { return name.str(); });
  DenseSet<StringAttr> seen;
  for (LinkAttr link : getLinks()->getAsRange<LinkAttr>()) {
    if (!llvm::is_contained(getMesh().getNames(), link.getAxis()))
      return mlir::emitError(getLoc())
             << fmt::format("a link names the unknown mesh axis {:?}: the "
                            "program declares {}",
                            link.getAxis().str(), names);
    if (!seen.insert(link.getAxis()).second)
      return mlir::emitError(getLoc())
             << "mesh axis " << link.getAxis() << " has two links";
  }
  return success();
}

/// Checks a layout that others read from, which must hold every element.
static LogicalResult verifySourceLayout(Operation *user, LayoutAttr attr,
                                        Type type) {
  if (failed(verifyLayout(user, attr, type)))
    return failure();
  if (attr.getRootPosition() != 0)
    return user->emitError("a root other than position 0 is the compiler's to "
                           "set; use 'dist.stage'");
  Layout layout =
      MeshInfo::of(user, attr).resolve(attr, cast<ShapedType>(type).getShape());
  for (auto [dim, partition] : llvm::enumerate(layout.dims))
    if (!covers(partition, layout.shape[dim]))
      return user->emitError("the layout leaves out a part of dimension ")
             << dim;
  return success();
}

static LogicalResult verifySignatureAttr(Operation *function, Type type,
                                         NamedAttribute attribute) {
  auto layout = dyn_cast<LayoutAttr>(attribute.getValue());
  if (attribute.getName() != layoutAttrName || !layout)
    return function->emitError("expected 'dist.layout = #dist.layout<...>', "
                               "but got ")
           << attribute.getName() << " = " << attribute.getValue();
  if (!layout.getPartialAxes().empty())
    return function->emitError("an argument or a result cannot be partial");
  return verifySourceLayout(function, layout, type);
}

LogicalResult DistDialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                    unsigned index,
                                                    NamedAttribute attribute) {
  return verifySignatureAttr(
      op, cast<FunctionOpInterface>(op).getArgumentTypes()[index], attribute);
}

LogicalResult DistDialect::verifyRegionResultAttribute(
    Operation *op, unsigned, unsigned index, NamedAttribute attribute) {
  return verifySignatureAttr(
      op, cast<FunctionOpInterface>(op).getResultTypes()[index], attribute);
}

LogicalResult ConstrainOp::verifySymbolUses(SymbolTableCollection &) {
  return verifySourceLayout(*this, getLayout(), getType());
}

LogicalResult PipelineOp::verify() {
  if (isV() || getPlacement() == "round_robin")
    return success();
  return emitError("expected the placement \"round_robin\" or \"v\", but got ")
         << getPlacementAttr();
}

int64_t PipelineOp::getPosition(int64_t stage, int64_t positions) {
  bool isOnWayBack = isV() && stage / positions % 2 == 1;
  return isOnWayBack ? positions - 1 - stage % positions : stage % positions;
}

PipelineOp dist::findPipeline(ModuleOp module) {
  auto pipelines = module.getOps<PipelineOp>();
  return pipelines.empty() ? nullptr : *pipelines.begin();
}

std::string StageOp::getValueName(size_t index) {
  if (ArrayAttr names = getNamesAttr())
    return cast<StringAttr>(names[index]).str();
  return "value " + std::to_string(index);
}

LogicalResult StageOp::verify() {
  auto refuse = [&] {
    return emitError("stage ") << getStage() << " expects ";
  };
  if (getNumResults() != getInputs().size())
    return refuse() << getNumResults() << " values, but is given "
                    << getInputs().size();
  if (getNames() && getNames()->size() != getNumResults())
    return refuse() << getNumResults() << " values, but names "
                    << getNames()->size();
  for (auto [index, given, expected] :
       llvm::enumerate(getInputs(), getResults())) {
    if (shapeOf(given) != shapeOf(expected))
      return refuse() << getValueName(index) << " to have the shape ["
                      << shapeOf(expected) << "], but is given ["
                      << shapeOf(given) << "]";
    if (elementOf(given) != elementOf(expected))
      return refuse() << getValueName(index) << " to have elements of "
                      << elementOf(expected) << ", but is given "
                      << elementOf(given);
  }
  return success();
}

template <typename... Declarations>
static LogicalResult verifyRefersTo(SymbolTableCollection &symbols,
                                    Operation *op, FlatSymbolRefAttr symbol,
                                    StringRef what) {
  if (isa_and_nonnull<Declarations...>(
          symbols.lookupNearestSymbolFrom(op, symbol)))
    return success();
  return op->emitOpError("expects ") << symbol << " to be " << what;
}

LogicalResult ReadOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyRefersTo<InputOp, WeightOp, SavedOp, StateOp>(
      symbols, *this, getPortAttr(), "an input or a weight");
}

LogicalResult WriteOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyRefersTo<OutputOp, SavedOp, StateOp>(symbols, *this,
                                                    getPortAttr(), "an output");
}

LogicalResult ExchangeOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyRefersTo<RouteOp>(symbols, *this, getRouteAttr(), "a route");
}
