//===- CheckInput.cpp - Refuses what a user's program cannot contain ------===//

#include "lib/Expand/Expand.h"
#include "lib/OpInterfaces.h"
#include "lib/Passes.h"
#include "lib/Support/Limits.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/ADT/TypeSwitch.h"

namespace suffuse {
#define GEN_PASS_DEF_CHECKINPUTPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

static bool hasTooManyElements(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  int64_t count = 1;
  return tensor && llvm::any_of(tensor.getShape(), [&](int64_t extent) {
           return extent > 0 && (llvm::MulOverflow(count, extent, count) ||
                                 count > maxElements);
         });
}

LogicalResult suffuse::checkElementCounts(ModuleOp module) {
  WalkResult result = module->walk<WalkOrder::PreOrder>([](Operation *op) {
    SmallVector<Type> types(op->getResultTypes());
    for (Region &region : op->getRegions())
      for (Block &block : region)
        llvm::append_range(types, block.getArgumentTypes());
    op->getAttrDictionary().walk([&](Type type) { types.push_back(type); });
    const Type *type = llvm::find_if(types, hasTooManyElements);
    if (type == types.end())
      return WalkResult::advance();
    emitError(op->getLoc(), "unsupported type ")
        << *type << ": a tensor has at most 2^40 elements";
    return WalkResult::interrupt();
  });
  return failure(result.wasInterrupted());
}

/// Why `type` cannot be a value's, or nothing if it can.
static StringRef findFault(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor || !tensor.hasStaticShape())
    return "values are tensors of static shape";
  if (tensor.getEncoding())
    return "write a layout with 'dist.constrain', not in the type";
  Type element = tensor.getElementType();
  if (!isa<Float32Type, BFloat16Type, Float16Type, Float64Type>(element) &&
      !element.isSignlessInteger(32) && !element.isSignlessInteger(64) &&
      !element.isSignlessInteger(1) && !isQuantized(element))
    return "elements are f32, bf16, f16, f64, i32, i64 or i1";
  if (tensor.getRank() > maxDimensions)
    return "a tensor has at most 16 dimensions";
  if (llvm::is_contained(tensor.getShape(), 0))
    return "a tensor has at least one element";
  return "";
}

static bool hasQuantized(TypeRange types) {
  return llvm::any_of(
      types, [](Type type) { return isQuantized(getElementTypeOrSelf(type)); });
}

static bool takesQuantized(Operation *op) {
  return op->hasTrait<graph::View>() ||
         isa<graph::WeightOp, graph::GatherOp, dist::ConstrainOp, arith::ExtFOp,
             arith::ExtSIOp, arith::SIToFPOp>(op);
}

static bool isSupported(Operation *op) {
  if (op->hasTrait<graph::Internal>())
    return false;
  if (auto branch = dyn_cast<graph::IfOp>(op))
    return !branch.getColumn();
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return !isa<ElementsAttr>(constant.getValue()) ||
           isa<DenseElementsAttr>(constant.getValue());
  return isa<sampler::SamplerDialect, grad::GradDialect>(op->getDialect()) ||
         isa<ShardingRuleOpInterface, func::CallOp, func::ReturnOp,
             graph::YieldOp, dist::ConstrainOp>(op);
}

/// Checks that the entry's arguments, or its results, have distinct names.
static LogicalResult checkNames(func::FuncOp entry, ArrayAttr attrs) {
  llvm::StringSet<> seen;
  for (Attribute each : attrs ? attrs.getValue() : ArrayRef<Attribute>()) {
    if (cast<DictionaryAttr>(each).contains(graph::stateAttrName))
      return entry.emitError(graph::stateAttrName)
             << " is the compiler's to set; declare a 'sampler.state'";
    Attribute attr = cast<DictionaryAttr>(each).get(graph::nameAttrName);
    auto name = dyn_cast_or_null<StringAttr>(attr);
    if (attr && (!name || name.empty()))
      return entry.emitError("a name must be a string that is not empty, not ")
             << attr;
    if (name && !seen.insert(name).second)
      return entry.emitError("the name ") << name << " is given twice";
  }
  return success();
}

namespace {
struct CheckInput : suffuse::impl::CheckInputPassBase<CheckInput> {
  void runOnOperation() override {
    if (failed(checkElementCounts(getOperation())))
      return signalPassFailure();
    for (Operation &op : *getOperation().getBody()) {
      if (auto function = dyn_cast<func::FuncOp>(op))
        checkFunction(function);
      else if (!isa<dist::MeshOp, dist::PipelineOp>(op))
        refuse(op.getLoc())
            << "unsupported op '" << op.getName() << "' outside a function";
    }
    func::FuncOp entry = findEntry(getOperation());
    if (!entry || failed(checkNames(entry, entry.getArgAttrsAttr())) ||
        failed(checkNames(entry, entry.getResAttrsAttr())))
      return signalPassFailure();
    if (entry.getNumResults() == 0)
      refuse(entry.getLoc()) << "the entry function returns nothing";
    if (grad::hasBackwardPorts(entry))
      checkPasses(entry);
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      if (function != entry)
        checkHasNoLayouts(function);
  }

  InFlightDiagnostic refuse(Location loc) {
    signalPassFailure();
    return emitError(loc);
  }

  void checkType(Value value) {
    StringRef fault = findFault(value.getType());
    if (!fault.empty() && refusedTypes.insert(value.getType()).second)
      refuse(value.getLoc())
          << "unsupported type " << value.getType() << ": " << fault;
  }

  void checkFunction(func::FuncOp function) {
    if (!function.getBody().hasOneBlock()) {
      refuse(function.getLoc())
          << "@" << function.getName() << " needs a body of one block";
      return;
    }
    for (Value argument : function.getArguments())
      checkType(argument);
    if (hasQuantized(function.getArgumentTypes()))
      refuse(function.getLoc()) << "only a weight can come in 8 bits";
    function.getBody().walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (!op->getDialect() || !isSupported(op)) {
        if (refusedOps.insert(op->getName()).second)
          refuse(op->getLoc()) << "unsupported op '" << op->getName() << "'";
        return WalkResult::skip();
      }
      checkOp(op);
      return WalkResult::advance();
    });
  }

  void checkOp(Operation *op) {
    if (!isa<sampler::TimestepsOp, sampler::GivenTimesOp,
             sampler::TabulatedTimesOp, sampler::StateOp>(op))
      for (Value result : op->getResults())
        checkType(result);
    if ((hasQuantized(op->getOperandTypes()) ||
         hasQuantized(op->getResultTypes())) &&
        !takesQuantized(op) && refusedOps.insert(op->getName()).second)
      refuse(op->getLoc()) << "unsupported op '" << op->getName()
                           << "' in 8 bits; widen the weight first";
    for (NamedAttribute attr : op->getDiscardableAttrs())
      if (attr.getName().strref().starts_with("plan."))
        refuse(op->getLoc()) << attr.getName() << " is the compiler's to set";
    TypeSwitch<Operation *>(op)
        .Case([&](graph::ConvOp conv) {
          if (elementOf(conv).isF64())
            refuse(op->getLoc()) << "unsupported op 'graph.conv' in f64";
        })
        .Case([&](graph::AttentionOp attention) {
          if (attention.getUnfinished() || attention.getState())
            refuse(op->getLoc())
                << "the state of an attention is the compiler's to set";
        })
        .Case([&](arith::TruncFOp cast) {
          if (cast.getRoundingmode().value_or(
                  arith::RoundingMode::to_nearest_even) !=
              arith::RoundingMode::to_nearest_even)
            refuse(op->getLoc())
                << "unsupported rounding mode: casts round to the nearest even";
        })
        .Case([&](dist::ConstrainOp constrain) {
          if (!constrain.getLayout().getPartialAxes().empty())
            refuse(op->getLoc()) << "a constraint cannot make a value partial";
        })
        .Case([&](graph::WeightOp weight) {
          graph::WeightOp first =
              weights.try_emplace(weight.getName(), weight).first->second;
          if (shapeOf(first) != shapeOf(weight))
            (refuse(op->getLoc())
             << "weight " << weight.getNameAttr() << " has two shapes")
                    .attachNote(first.getLoc())
                << "here it is " << first.getType();
        });
  }

  void checkPasses(func::FuncOp entry) {
    auto isBackward = [&](unsigned result) {
      return entry.getResultAttr(result, grad::backwardAttrName) != nullptr;
    };
    if (llvm::all_equal(
            llvm::map_range(llvm::seq(entry.getNumResults()), isBackward)))
      refuse(entry.getLoc())
          << "the forward and the backward pass each need a result";
    bool hasStages = dist::findPipeline(getOperation()) != nullptr;
    getOperation().walk([&](dist::StageOp) { hasStages = true; });
    if (hasStages)
      refuse(entry.getLoc()) << "a program with stages has no backward pass";
  }

  /// Inlining would drop them without a word.
  void checkHasNoLayouts(func::FuncOp function) {
    for (ArrayAttr attrs :
         {function.getArgAttrsAttr(), function.getResAttrsAttr()})
      if (attrs && llvm::any_of(attrs, [](Attribute each) {
            return cast<DictionaryAttr>(each).contains(dist::layoutAttrName);
          }))
        refuse(function.getLoc())
            << "only the entry function's signature takes layouts; inside @"
            << function.getName() << ", use 'dist.constrain'";
  }

  /// Each is reported where it first appears, and not at every use.
  DenseSet<Type> refusedTypes;
  DenseSet<OperationName> refusedOps;
  DenseMap<StringRef, graph::WeightOp> weights;
};
} // namespace
