//===- Localise.cpp - One function for each class of ranks ----------------===//
//
//  1. Declare what all ranks share: a port for each input, result and weight,
//     and a route for each collective.
//  2. Sort the ranks into classes that would get equal functions. Offsets and
//     peers are not in a function, so all inner ranks of an even split fall
//     into one. It is enough to compare a sample of the function.
//  3. Write each class's function on its local shapes. A value of which it
//     holds nothing is left out, so no tensor is ever empty.
//
//===----------------------------------------------------------------------===//

#include "dialects/Dist/Require.h"
#include "lib/Localise/Ring.h"
#include "lib/OpInterfaces.h"
#include "lib/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

#include <fmt/format.h>

namespace suffuse {
#define GEN_PASS_DEF_LOCALISEPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

/// Calls `visit` on each op that works on whole tensors, in program order.
static void forEachOp(func::FuncOp whole,
                      function_ref<void(Operation *)> visit) {
  whole.getBody().walk<WalkOrder::PreOrder>([&](Operation *op) {
    visit(op);
    return isa<graph::TableOp>(op) ? WalkResult::skip() : WalkResult::advance();
  });
}

namespace {
/// The ports and routes of a function on whole tensors.
struct Declarations {
  /// `saved` are the ports that the forward pass leaves for the backward.
  Declarations(func::FuncOp whole, const dist::MeshInfo &mesh,
               SymbolTable &symbols, SmallVector<FlatSymbolRefAttr> &saved)
      : builder(whole), symbols(symbols), isBackward(grad::isBackward(whole)) {
    auto getName = [&](ArrayAttr all, const char *stem, unsigned index) {
      SmallVector<StringRef> given;
      for (Attribute attrs : all ? all.getValue() : ArrayRef<Attribute>()) {
        auto name =
            cast<DictionaryAttr>(attrs).getAs<StringAttr>(graph::nameAttrName);
        given.push_back(name ? name.getValue() : "");
      }
      if (all && !given[index].empty())
        return given[index].str();
      std::string name = fmt::format("{}{}", stem, index);
      while (llvm::is_contained(given, name))
        name += '_';
      return name;
    };
    ArrayRef<FlatSymbolRefAttr> unread = saved;
    SmallVector<FlatSymbolRefAttr> states;
    for (auto [i, argument] : llvm::enumerate(whole.getArguments())) {
      if (auto name =
              whole.getArgAttrOfType<StringAttr>(i, graph::stateAttrName))
        ports[argument] = states.emplace_back(declare<dist::StateOp>(
            argument.getLoc(), name.getValue(), typeOf(argument)));
      else if (whole.getArgAttr(i, grad::savedAttrName))
        ports[argument] = unread.consume_front();
      else
        ports[argument] = declare<dist::InputOp>(
            argument.getLoc(), getName(whole.getArgAttrsAttr(), "arg", i),
            typeOf(argument));
    }
    for (auto [i, type] :
         llvm::enumerate(whole.getResultTypes().drop_back(states.size()))) {
      auto tensor = cast<RankedTensorType>(type);
      if (whole.getResultAttr(i, grad::savedAttrName))
        outputs.push_back(saved.emplace_back(declare<dist::SavedOp>(
            whole.getLoc(), fmt::format("saved{}", saved.size()), tensor)));
      else
        outputs.push_back(declare<dist::OutputOp>(
            whole.getLoc(), getName(whole.getResAttrsAttr(), "result", i),
            tensor));
    }
    outputs.append(states);
    whole.walk([&](graph::WeightOp op) {
      ports[op] =
          declare<dist::WeightOp>(op.getLoc(), op.getName(), op.getType());
    });
    forEachOp(whole, [&](Operation *op) { declareRoutes(op, mesh); });
  }

  DenseMap<Value, FlatSymbolRefAttr> ports;
  SmallVector<FlatSymbolRefAttr> outputs;
  DenseMap<Operation *, SmallVector<Route>> routes;

private:
  template <typename OpTy, typename... Args>
  FlatSymbolRefAttr declare(Location loc, const Args &...args) {
    StringRef stem = OpTy::getOperationName().split('.').second;
    std::string name = fmt::format("{}{}{}", isBackward ? "backward_" : "",
                                   stem.str(), counts[stem]++);
    auto op = OpTy::create(builder, loc, name, args...);
    if (isBackward)
      op->setAttr(grad::backwardAttrName, builder.getUnitAttr());
    return FlatSymbolRefAttr::get(symbols.insert(op));
  }

  void declareRoutes(Operation *op, const dist::MeshInfo &mesh) {
    if (!isa<graph::AttentionOp, graph::AttentionGradOp>(op) &&
        !dist::isMove(op))
      return;
    auto [known, isNew] = routesOfKind.try_emplace(graph::getSignature(op));
    if (isNew)
      known->second =
          TypeSwitch<Operation *, SmallVector<Route>>(op)
              .Case<graph::AttentionOp, graph::AttentionGradOp>(
                  [&](auto ring) { return getRingRoutes(ring, mesh); })
              .Default([&](Operation *) -> SmallVector<Route> {
                return {getMoveRoute(op, mesh)};
              });
    for (Route route : known->second) {
      route.symbol = declare<dist::RouteOp>(op->getLoc(), route.kind,
                                            route.from, route.to, route.reason);
      routes[op].push_back(route);
    }
  }

  OpBuilder builder;
  SymbolTable &symbols;
  bool isBackward;
  DenseMap<StringRef, int> counts;
  DenseMap<graph::Signature, SmallVector<Route>> routesOfKind;
};

/// All that can set ranks apart: the types that are not replicated, and one op
/// of each signature among those that depend on more than their types.
struct Sample {
  SetVector<Type> types;
  SmallVector<Operation *> ops;
};

class RankBuilder {
public:
  RankBuilder(func::FuncOp whole, const Declarations &declared, RankView &view)
      : whole(whole), declared(declared), view(view),
        builder(whole.getContext()), b(builder, whole.getLoc()),
        function(b.create<func::FuncOp>("", builder.getFunctionType({}, {}))) {
    builder.setInsertionPointToStart(function->addEntryBlock());
  }

  OwningOpRef<func::FuncOp> build() {
    for (Value argument : whole.getArguments())
      read(argument);
    for (auto [port, result] :
         llvm::zip(declared.outputs, buildBlock(whole.front())))
      if (result)
        b.create<dist::WriteOp>(port, result);
    b.create<func::ReturnOp>();
    return std::move(function);
  }

  /// An argument for each type of the sample, and each of its ops by itself.
  /// This is only to compare, and is no valid function.
  OwningOpRef<func::FuncOp> build(const Sample &sample) {
    DenseMap<Type, Value> standIns;
    for (Type type : sample.types) {
      bool isHeld = view.holds(type);
      Value argument = function->front().addArgument(
          isHeld ? view.getType(type) : Type(builder.getNoneType()), b.loc);
      if (isHeld)
        standIns[type] = argument;
    }
    for (Operation *op : sample.ops) {
      auto operands =
          llvm::map_to_vector(op->getOperandTypes(),
                              [&](Type type) { return standIns.lookup(type); });
      b.create<func::ReturnOp>(present(buildOp(op, operands)));
    }
    return std::move(function);
  }

private:
  SmallVector<Value> lookup(ValueRange values) {
    return llvm::map_to_vector(
        values, [&](Value value) { return locals.lookup(value); });
  }

  SmallVector<Value> held(ValueRange values) {
    return llvm::filter_to_vector(
        values, [&](Value value) { return view.holds(value.getType()); });
  }

  SmallVector<Type> getHeldTypes(ValueRange values) {
    return llvm::map_to_vector(held(values), [&](Value value) -> Type {
      return view.getType(value.getType());
    });
  }

  void bindHeld(ValueRange values, ValueRange local) {
    for (auto [value, part] : llvm::zip_equal(held(values), local))
      locals[value] = part;
  }

  /// Gives the parts of what the block yields.
  SmallVector<Value> buildBlock(Block &block) {
    for (Operation &op : block.without_terminator()) {
      b.loc = op.getLoc();
      TypeSwitch<Operation *>(&op)
          .Case([&](graph::WeightOp weight) { read(weight); })
          .Case([&](graph::TableOp table) { buildTable(table); })
          .Case([&](RegionBranchOpInterface) { buildControlFlow(&op); })
          .Default([&](Operation *) {
            for (auto [result, part] : llvm::zip_equal(
                     op.getResults(), buildOp(&op, lookup(op.getOperands()))))
              locals[result] = part;
          });
    }
    b.loc = block.getTerminator()->getLoc();
    return lookup(block.getTerminator()->getOperands());
  }

  SmallVector<Value> buildOp(Operation *op, ArrayRef<Value> operands) {
    view.enter(op);
    auto routes = declared.routes.find(op);
    if (routes == declared.routes.end())
      return buildLocal(cast<LocalFormOpInterface>(op), operands);
    if (auto attention = dyn_cast<graph::AttentionOp>(op))
      return {buildRing(b, view, attention, routes->second, operands)};
    if (auto gradients = dyn_cast<graph::AttentionGradOp>(op))
      return buildRing(b, view, gradients, routes->second, operands);
    return buildMove(b, view, op, routes->second.front(), operands);
  }

  SmallVector<Value> buildLocal(LocalFormOpInterface op,
                                ArrayRef<Value> operands) {
    LocalOpBuilder local{b, view, operands};
    for (Type type : op->getResultTypes())
      local.types.push_back(view.holds(type) ? view.getType(type) : Type());
    if (!local.types.empty() && held(op->getResults()).empty())
      return SmallVector<Value>(local.types.size());
    return op.buildLocal(local);
  }

  void read(Value value) {
    if (view.holds(value.getType()))
      locals[value] = b.create<dist::ReadOp>(view.getType(value.getType()),
                                             declared.ports.at(value));
  }

  void buildRegion(Region &from, Region &to) {
    OpBuilder::InsertionGuard guard(builder);
    SmallVector<Type> types = getHeldTypes(from.getArguments());
    builder.createBlock(&to, {}, types,
                        SmallVector<Location>(types.size(), b.loc));
    bindHeld(from.getArguments(), to.getArguments());
    b.create<graph::YieldOp>(present(buildBlock(from.front())));
  }

  void buildTable(graph::TableOp op) {
    Operation *table = builder.clone(*op);
    table->setOperands(lookup(op.getInputs()));
    locals[op] = table->getResult(0);
  }

  void buildControlFlow(Operation *op) {
    Operation *local = b.recreateAll(op, present(lookup(op->getOperands())),
                                     getHeldTypes(op->getResults()));
    for (auto [from, to] : llvm::zip(op->getRegions(), local->getRegions()))
      buildRegion(from, to);
    bindHeld(op->getResults(), local->getResults());
  }

  func::FuncOp whole;
  const Declarations &declared;
  RankView &view;
  OpBuilder builder;
  graph::GraphBuilder b;
  OwningOpRef<func::FuncOp> function;
  DenseMap<Value, Value> locals;
};

struct RankClass {
  OwningOpRef<func::FuncOp> sample;
  Dims ranks;
  SmallVector<Attribute> rankValues;
};
} // namespace

static Sample findSample(func::FuncOp whole, const Declarations &declared,
                         const dist::MeshInfo &mesh) {
  auto isUneven = [&](Type type) { return !mesh.resolve(type).isReplicated(); };
  Sample sample;
  sample.types.insert_range(
      llvm::make_filter_range(whole.getArgumentTypes(), isUneven));
  DenseSet<graph::Signature> seen;
  // Control flow only passes on what other ops make.
  forEachOp(whole, [&](Operation *op) {
    if (op->getNumRegions() > 0 || op->hasTrait<OpTrait::IsTerminator>() ||
        !seen.insert(graph::getSignature(op)).second)
      return;
    sample.types.insert_range(
        llvm::make_filter_range(op->getResultTypes(), isUneven));
    auto routes = declared.routes.find(op);
    bool isPlaced = routes == declared.routes.end()
                        ? cast<LocalFormOpInterface>(op).dependsOnPosition(mesh)
                        : !dist::isMove(op) ||
                              dependsOnPosition(routes->second.front(), mesh);
    if (isPlaced && (llvm::any_of(op->getOperandTypes(), isUneven) ||
                     llvm::any_of(op->getResultTypes(), isUneven))) {
      sample.types.insert_range(op->getOperandTypes());
      sample.ops.push_back(op);
    }
  });
  return sample;
}

static std::vector<RankClass> findClasses(func::FuncOp whole,
                                          const Declarations &declared,
                                          const dist::MeshInfo &mesh) {
  Sample parts = findSample(whole, declared, mesh);
  std::vector<RankClass> classes;
  for (int64_t rank = 0; rank < mesh.getRankCount(); ++rank) {
    RankView view(mesh, rank);
    auto sample = RankBuilder(whole, declared, view).build(parts);
    auto found = llvm::find_if(classes, [&](RankClass &known) {
      return OperationEquivalence::isRegionEquivalentTo(
          &known.sample->getBody(), &sample->getBody(),
          OperationEquivalence::IgnoreLocations);
    });
    if (found == classes.end())
      found = classes.insert(found, {std::move(sample)});
    found->ranks.push_back(rank);
    found->rankValues.push_back(
        DenseI64ArrayAttr::get(whole.getContext(), view.getRankValues()));
  }
  return classes;
}

namespace {
struct Localise : suffuse::impl::LocalisePassBase<Localise> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto wholes = llvm::to_vector(module.getOps<func::FuncOp>());
    if (llvm::count_if(wholes, std::not_fn(grad::isBackward)) != 1) {
      module.emitError("expected one function; run sampler-expand first");
      return signalPassFailure();
    }
    auto hasLocalForm = [](Operation *op) {
      return isa<LocalFormOpInterface>(op) || dist::isMove(op);
    };
    if (failed(dist::requireLayouts(module)) ||
        failed(requireOfEachOp(module, "local form", hasLocalForm)))
      return signalPassFailure();
    dist::MeshInfo mesh = dist::MeshInfo::of(module);
    SymbolTable symbols(module);
    SmallVector<FlatSymbolRefAttr> saved;
    for (func::FuncOp whole : wholes)
      replace(whole, Declarations(whole, mesh, symbols, saved), mesh, symbols);
  }

  static void replace(func::FuncOp whole, const Declarations &declared,
                      const dist::MeshInfo &mesh, SymbolTable &symbols) {
    Builder builder(whole);
    bool isBackward = grad::isBackward(whole);
    for (auto [index, rankClass] :
         llvm::enumerate(findClasses(whole, declared, mesh))) {
      RankView view(mesh, rankClass.ranks.front());
      func::FuncOp function =
          RankBuilder(whole, declared, view).build().release();
      function.setName(
          fmt::format("{}class{}", isBackward ? "backward_" : "", index));
      if (isBackward)
        function->setAttr(grad::backwardAttrName, builder.getUnitAttr());
      function->setAttr(dist::ranksAttrName,
                        builder.getDenseI64ArrayAttr(rankClass.ranks));
      function->setAttr(dist::rankValuesAttrName,
                        builder.getArrayAttr(rankClass.rankValues));
      symbols.insert(function);
    }
    symbols.erase(whole);
  }
};
} // namespace
