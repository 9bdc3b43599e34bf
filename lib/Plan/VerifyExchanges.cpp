//===- VerifyExchanges.cpp - Proves that no rank waits for ever -----------===//
//
// Each class of ranks has a function of its own, which passes have changed
// without looking at the others. Together they must satisfy this:
//
//  1. A rank starts each route of which it holds a part, in one place.
//  2. All start it in the same loops and the same sides of branches.
//  3. One order of all starts, loops and branches agrees with every function.
//
// A wait needs only that the peers have started. So the first start in that
// order which some rank has not reached never hangs on a later one, even on a
// transport where starting blocks.
//
//===----------------------------------------------------------------------===//

#include "dialects/Dist/Layout.h"
#include "dialects/Dist/Require.h"
#include "lib/Passes.h"

#include "llvm/ADT/EquivalenceClasses.h"

namespace suffuse {
#define GEN_PASS_DEF_VERIFYEXCHANGESPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

namespace {
class Matcher {
public:
  Matcher(ModuleOp module, bool isBackward)
      : symbols(module), mesh(dist::MeshInfo::of(module)) {
    auto isOwn = [&](Operation *op) {
      return grad::isBackward(op) == isBackward;
    };
    functions = llvm::filter_to_vector(module.getOps<func::FuncOp>(), isOwn);
    routes = llvm::filter_to_vector(module.getOps<dist::RouteOp>(), isOwn);
  }

  LogicalResult run() {
    for (func::FuncOp function : functions)
      if (failed(matchStarts(function)))
        return failure();
    for (func::FuncOp function : functions) {
      Event last = {nullptr, 0};
      addOrder(function.front(), last);
    }
    return findOrder();
  }

private:
  /// A route, or a loop or a branch and how many of its regions have ended.
  using Event = std::pair<Operation *, unsigned>;

  static ArrayRef<int64_t> getRanks(Operation *op) {
    auto function = isa<func::FuncOp>(op) ? cast<func::FuncOp>(op)
                                          : op->getParentOfType<func::FuncOp>();
    return function->getAttrOfType<DenseI64ArrayAttr>(dist::ranksAttrName);
  }

  /// Null for a local slice, which concerns no other rank.
  dist::RouteOp getRoute(plan::StartOp start) {
    auto route = symbols.lookup<dist::RouteOp>(start.getRoute());
    return route.getKind() == dist::ExchangeKind::LocalSlice ? nullptr : route;
  }

  static InFlightDiagnostic refuse(Operation *op, dist::RouteOp route) {
    return emitError(op->getLoc())
           << "the ranks do not agree on " << stringifyEnum(route.getKind())
           << " @" << route.getSymName() << ": ";
  }

  LogicalResult matchStarts(func::FuncOp function) {
    DenseSet<Operation *> started;
    WalkResult walked = function.walk([&](plan::StartOp start) -> WalkResult {
      dist::RouteOp route = getRoute(start);
      if (!route)
        return success();
      if (!started.insert(route).second)
        return refuse(start, route)
               << "rank " << getRanks(start)[0] << " starts it twice";
      plan::StartOp first = firstStarts.try_emplace(route, start).first->second;
      if (matchScopes(first, start))
        return success();
      return refuse(start, route)
             << "ranks " << getRanks(first)[0] << " and " << getRanks(start)[0]
             << " start it in different loops or branches";
    });
    if (walked.wasInterrupted())
      return failure();

    DenseSet<Type> unheld;
    for (dist::RouteOp route : routes) {
      if (route.getKind() == dist::ExchangeKind::LocalSlice ||
          started.contains(route))
        continue;
      for (Type end : {route.getFrom(), route.getTo()})
        if (unheld.insert(end).second)
          for (int64_t rank : getRanks(function))
            if (mesh.resolve(end).isHeldBy(mesh, rank))
              return refuse(route, route)
                     << "rank " << rank << " holds a part, but never starts it";
    }
    return success();
  }

  /// What decides how often the block of `op` runs for each run of its parent.
  std::tuple<OperationName, uint64_t, unsigned> getRepeats(Operation *op) {
    Operation *parent = op->getParentOp();
    if (auto branch = dyn_cast<plan::IfOp>(parent))
      return {parent->getName(), branch.getColumn().value_or(-1),
              op->getParentRegion()->getRegionNumber()};
    if (auto loop = dyn_cast<plan::LoopOp>(parent)) {
      auto table = symbols.lookup<plan::TableOp>(loop.getTable());
      return {parent->getName(), table.getSteps(), table.getResizable()};
    }
    return {parent->getName(), 0, 0};
  }

  /// Loops and branches that share a route stand for one and the same.
  bool matchScopes(Operation *a, Operation *b) {
    for (; getRepeats(a) == getRepeats(b);
         a = a->getParentOp(), b = b->getParentOp()) {
      if (isa<func::FuncOp>(a->getParentOp()))
        return true;
      scopes.unionSets(a->getParentOp(), b->getParentOp());
    }
    return false;
  }

  void append(Event event, Event &last) {
    successors[last].push_back(event);
    ++predecessorCounts[event];
    last = event;
  }

  void addOrder(Block &block, Event &last) {
    for (Operation &op : block) {
      if (auto start = dyn_cast<plan::StartOp>(op); start && getRoute(start))
        append({getRoute(start), 0}, last);
      if (!scopes.contains(&op))
        continue;
      Operation *scope = scopes.getLeaderValue(&op);
      append({scope, 0}, last);
      for (Region &region : op.getRegions()) {
        addOrder(region.front(), last);
        append({scope, region.getRegionNumber() + 1}, last);
      }
    }
  }

  LogicalResult findOrder() {
    for (SmallVector<Event> ready = {{nullptr, 0}}; !ready.empty();)
      for (Event next : successors.lookup(ready.pop_back_val()))
        if (--predecessorCounts[next] == 0)
          ready.push_back(next);
    for (dist::RouteOp route : routes)
      if (predecessorCounts.lookup({route, 0}) > 0)
        return refuse(route, route)
               << "they come to it and to others in different orders, and "
                  "could wait for each other";
    return success();
  }

  /// Of one pass.
  SmallVector<func::FuncOp> functions;
  SmallVector<dist::RouteOp> routes;
  SymbolTable symbols;
  dist::MeshInfo mesh;
  DenseMap<Operation *, plan::StartOp> firstStarts;
  llvm::EquivalenceClasses<Operation *> scopes;
  DenseMap<Event, SmallVector<Event>> successors;
  DenseMap<Event, int64_t> predecessorCounts;
};

struct VerifyExchanges
    : suffuse::impl::VerifyExchangesPassBase<VerifyExchanges> {
  void runOnOperation() override {
    if (failed(dist::requireMesh(getOperation())) ||
        failed(Matcher(getOperation(), /*isBackward=*/false).run()) ||
        failed(Matcher(getOperation(), /*isBackward=*/true).run()))
      signalPassFailure();
    markAllAnalysesPreserved();
  }
};
} // namespace
