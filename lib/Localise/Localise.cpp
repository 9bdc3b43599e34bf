//===- Localise.cpp - One function for each class of ranks ----------------===//
//
//  1. Declare what all ranks share: a port for each input, result and weight,
//     and a route for each collective.
//  2. Write each rank's function on its local shapes. A value of which the rank
//     holds nothing is left out, so no tensor is ever empty.
//  3. Keep one of each set of equal functions. Offsets and peers are not in the
//     function, so all inner ranks of an even split fall into one class.
//
//===----------------------------------------------------------------------===//

#include "lib/Localise/LocalOps.h"
#include "lib/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

#include <fmt/format.h>

namespace suffuse {
#define GEN_PASS_DEF_LOCALISEPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

namespace {
/// The ports and routes of a function on whole tensors.
struct Declarations {
  Declarations(func::FuncOp whole, const dist::MeshInfo &mesh,
               SymbolTable &symbols)
      : builder(whole), symbols(symbols) {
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
    for (auto [i, argument] : llvm::enumerate(whole.getArguments()))
      ofValue[argument] = declare<dist::InputOp>(
          argument.getLoc(), getName(whole.getArgAttrsAttr(), "arg", i),
          typeOf(argument));
    for (auto [i, type] : llvm::enumerate(whole.getResultTypes()))
      outputs.push_back(declare<dist::OutputOp>(
          whole.getLoc(), getName(whole.getResAttrsAttr(), "result", i),
          cast<RankedTensorType>(type)));
    whole.walk([&](graph::WeightOp op) {
      ofValue[op] =
          declare<dist::WeightOp>(op.getLoc(), op.getName(), op.getType());
    });
    whole.walk([&](Operation *op) {
      if (dist::isMove(op))
        ofValue[op->getResult(0)] = declareRoute(op, mesh);
    });
  }

  DenseMap<Value, FlatSymbolRefAttr> ofValue;
  SmallVector<FlatSymbolRefAttr> outputs;

private:
  template <typename OpTy, typename... Args>
  FlatSymbolRefAttr declare(Location loc, Args... args) {
    StringRef stem = OpTy::getOperationName().split('.').second;
    std::string name = fmt::format("{}{}", stem.str(), counts[stem]++);
    return FlatSymbolRefAttr::get(
        symbols.insert(OpTy::create(builder, loc, name, args...)));
  }

  FlatSymbolRefAttr declareRoute(Operation *op, const dist::MeshInfo &mesh) {
    Value result = op->getResult(0);
    auto [from, to] =
        dist::getTransfer(mesh, mesh.resolve(op->getOperand(0).getType()),
                          mesh.resolve(result.getType()));
    auto reason = op->getAttrOfType<StringAttr>("reason");
    return declare<dist::RouteOp>(op->getLoc(), op->getName().stripDialect(),
                                  mesh.getType({from}, elementOf(result)),
                                  mesh.getType({to}, elementOf(result)),
                                  reason ? reason.getValue() : "");
  }

  OpBuilder builder;
  SymbolTable &symbols;
  DenseMap<StringRef, int> counts;
};

class RankBuilder {
public:
  RankBuilder(func::FuncOp whole, const Declarations &declared, RankView &view)
      : whole(whole), declared(declared), view(view),
        builder(whole.getContext()), b(builder, whole.getLoc()) {}

  OwningOpRef<func::FuncOp> build() {
    auto function = b.create<func::FuncOp>("", builder.getFunctionType({}, {}));
    builder.setInsertionPointToStart(function.addEntryBlock());
    for (Value argument : whole.getArguments())
      read(argument);
    for (auto [port, result] :
         llvm::zip(declared.outputs, buildBlock(whole.front())))
      if (result)
        b.create<dist::WriteOp>(port, result);
    b.create<func::ReturnOp>();
    return function;
  }

private:
  SmallVector<Value> lookup(ValueRange values) {
    return llvm::map_to_vector(
        values, [&](Value value) { return locals.lookup(value); });
  }

  SmallVector<Value> held(ValueRange values) {
    return llvm::filter_to_vector(
        values, [&](Value value) { return view.holds(value); });
  }

  SmallVector<Type> getHeldTypes(ValueRange values) {
    return llvm::map_to_vector(
        held(values), [&](Value value) -> Type { return view.getType(value); });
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
          .Case([&](graph::LoopOp loop) { buildLoop(loop); })
          .Case([&](graph::IfOp branch) { buildIf(branch); })
          .Default([&](Operation *) {
            Value result = op.getResult(0);
            if (dist::isMove(&op))
              locals[result] = buildMove(&op);
            else if (view.holds(result))
              locals[result] =
                  buildLocalOp(b, view, &op, lookup(op.getOperands()));
          });
    }
    b.loc = block.getTerminator()->getLoc();
    return lookup(block.getTerminator()->getOperands());
  }

  void read(Value value) {
    if (view.holds(value))
      locals[value] = b.create<dist::ReadOp>(view.getType(value),
                                             declared.ofValue.at(value));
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

  void buildLoop(graph::LoopOp op) {
    auto loop = b.create<graph::LoopOp>(getHeldTypes(op.getResults()),
                                        locals.lookup(op.getTable()),
                                        present(lookup(op.getInits())));
    buildRegion(op.getBody(), loop.getBody());
    bindHeld(op.getResults(), loop.getResults());
  }

  void buildIf(graph::IfOp op) {
    auto branch = b.create<graph::IfOp>(getHeldTypes(op.getResults()),
                                        op.getColumn(), op.getElseSteps());
    buildRegion(op.getThenBody(), branch.getThenBody());
    buildRegion(op.getElseBody(), branch.getElseBody());
    bindHeld(op.getResults(), branch.getResults());
  }

  Value buildMove(Operation *op) {
    Value input = op->getOperand(0), result = op->getResult(0);
    Value local = locals.lookup(input);
    Type type = view.holds(result) ? view.getType(result) : Type();
    if (isa<dist::LocalSliceOp>(op) &&
        (!type || (local && local.getType() == type)))
      return type ? local : Value();

    const dist::Layout &from = view.getLayout(input);
    if (!from.isPartial())
      return exchange(op, local, type);

    auto stack = [&](int64_t terms, Value value) {
      return RankedTensorType(
          RankedTensorType::Builder(view.getType(value)).insertDim(terms, 0));
    };
    if (local)
      local = b.reshape(local, stack(1, input).getShape());
    if (type)
      type = stack(view.mesh.getSize(from.partialAxes), result);
    Value terms = exchange(op, local, type);
    return terms ? b.reduce(from.reduction, terms, 0) : Value();
  }

  Value exchange(Operation *op, Value local, Type type) {
    DenseI64ArrayAttr keeps;
    if (local && isa<dist::HaloExchangeOp>(op))
      for (const Piece &piece :
           findPieces(view.mesh, view.getLayout(op->getOperand(0)),
                      view.getLayout(op->getResult(0)), view.rank))
        if (piece.sender == view.rank && shapeOf(local).equals(piece.shape))
          keeps = builder.getDenseI64ArrayAttr(piece.targetStart);
    return b
        .create<dist::ExchangeOp>(type, declared.ofValue.at(op->getResult(0)),
                                  local, keeps)
        .getResult();
  }

  func::FuncOp whole;
  const Declarations &declared;
  RankView &view;
  OpBuilder builder;
  graph::GraphBuilder b;
  DenseMap<Value, Value> locals;
};

struct RankClass {
  OwningOpRef<func::FuncOp> function;
  Dims ranks;
  SmallVector<Attribute> rankValues;
};

struct Localise : suffuse::impl::LocalisePassBase<Localise> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (!llvm::hasSingleElement(module.getOps<func::FuncOp>())) {
      module.emitError("expected one function; run sampler-expand first");
      return signalPassFailure();
    }
    func::FuncOp whole = *module.getOps<func::FuncOp>().begin();
    dist::MeshInfo mesh = dist::MeshInfo::of(module);
    SymbolTable symbols(module);
    Declarations declared(whole, mesh, symbols);

    Builder builder(module);
    std::vector<RankClass> classes;
    DenseMap<Type, std::unique_ptr<dist::Layout>> layouts;
    for (int64_t rank = 0; rank < mesh.getRankCount(); ++rank) {
      RankView view(mesh, rank, layouts);
      auto function = RankBuilder(whole, declared, view).build();
      auto found = llvm::find_if(classes, [&](RankClass &known) {
        return OperationEquivalence::isRegionEquivalentTo(
            &known.function->getBody(), &function->getBody(),
            OperationEquivalence::IgnoreLocations);
      });
      if (found == classes.end())
        found = classes.insert(found, {std::move(function)});
      found->ranks.push_back(rank);
      found->rankValues.push_back(
          builder.getDenseI64ArrayAttr(view.rankValues));
    }

    symbols.erase(whole);
    for (auto [index, rankClass] : llvm::enumerate(classes)) {
      func::FuncOp function = rankClass.function.release();
      function.setName(fmt::format("class{}", index));
      function->setAttr(dist::ranksAttrName,
                        builder.getDenseI64ArrayAttr(rankClass.ranks));
      function->setAttr(dist::rankValuesAttrName,
                        builder.getArrayAttr(rankClass.rankValues));
      symbols.insert(function);
    }
  }
};
} // namespace
