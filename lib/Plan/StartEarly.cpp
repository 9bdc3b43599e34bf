//===- StartEarly.cpp - Begins an exchange before the work in front of it -===//
//
// A ring's next block, a halo or a stage's next input can travel while the rank
// computes something else. Such an exchange moves up over the work since the
// last one, as far as its source allows:
//
//   X0 a X1 b X2 c   becomes   X0 X1 a X2 b c
//
// Going further would only hold more buffers. Exchanges keep their order, which
// all ranks share.
//
// An all-to-all or an all-gather needs the work just in front of it. On a GPU,
// what it does not need moves behind it, as for queries, keys and values:
//
//   q k v Xq Xk Xv   becomes   q Xq k Xk v Xv
//
// Nothing in a backward pass needs a bucket of gradients, so the kernels that
// unpack it move behind the start of the next.
//
//===----------------------------------------------------------------------===//

#include "lib/Passes.h"
#include "lib/Plan/MemoryPlan.h"

namespace suffuse {
#define GEN_PASS_DEF_STARTEARLYPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

/// The op in front of which `op` can stand, no earlier than `place`.
static Operation *findPlace(Operation *op, Operation *place) {
  for (Value operand : op->getOperands()) {
    Operation *source = operand.getDefiningOp();
    if (!source || source->getBlock() != op->getBlock() ||
        source->isBeforeInBlock(place))
      continue;
    if (isa<plan::AliasOp>(source))
      if (Operation *earlier = findPlace(source, place); earlier != source)
        source->moveBefore(earlier);
    place = source->getNextNode();
  }
  return place;
}

/// As the gather of a weight does, which has its place already.
static bool needsNoWork(dist::ExchangeOp exchange) {
  Value source = exchange.getInput();
  while (source && source.getDefiningOp<plan::AliasOp>())
    source = source.getDefiningOp()->getOperand(0);
  return source &&
         isa_and_nonnull<dist::ReadOp, plan::PrepareOp>(source.getDefiningOp());
}

static void postponeOtherWork(dist::ExchangeOp exchange) {
  constexpr int64_t maxComputations = 8;
  DenseSet<Operation *> needed = {exchange};
  auto isNeeded = [&](Operation *user) { return needed.contains(user); };
  int64_t computations = 0;
  for (Operation *op = exchange->getPrevNode(), *previous = nullptr;
       op && isPure(op) && op->getNumRegions() == 0 &&
       !isa<dist::ExchangeOp>(op) && computations < maxComputations;
       op = previous) {
    previous = op->getPrevNode();
    computations += isComputation(op);
    if (op->getNumOperands() == 0 || llvm::any_of(op->getUsers(), isNeeded))
      needed.insert(op);
    else
      op->moveAfter(exchange);
  }
}

static void startEarly(Block &block, SymbolTable &symbols) {
  Operation *lastExchange = nullptr, *work = nullptr;
  bool isWorkClosed = true;
  for (Operation &op : llvm::make_early_inc_range(block)) {
    if (op.getNumRegions() > 0) {
      work = nullptr;
      isWorkClosed = true;
    } else if (isComputation(&op)) {
      if (std::exchange(isWorkClosed, false))
        work = &op;
    } else if (auto exchange = dyn_cast<dist::ExchangeOp>(op)) {
      dist::ExchangeKind kind =
          symbols.lookup<dist::RouteOp>(exchange.getRoute()).getKind();
      if (work && (kind == dist::ExchangeKind::Ring ||
                   kind == dist::ExchangeKind::HaloExchange ||
                   kind == dist::ExchangeKind::Send)) {
        bool isBlocked = lastExchange && work->isBeforeInBlock(lastExchange);
        Operation *place =
            findPlace(&op, isBlocked ? lastExchange->getNextNode() : work);
        if (place != &op)
          op.moveBefore(place);
      }
      lastExchange = &op;
      isWorkClosed = true;
    }
  }
}

static void postponeUnpacking(Block &body, SymbolTable &symbols) {
  Operation *nextBucket = nullptr;
  // They only lead to results, from a bucket or from each other.
  DenseSet<Operation *> final;
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body))) {
    bool isFinal = llvm::all_of(
        op.getUsers(), [&](Operation *user) { return final.contains(user); });
    if (isFinal && isa<plan::DispatchOp, plan::AliasOp, dist::WriteOp>(op))
      final.insert(&op);
    if (!nextBucket && !isa<func::ReturnOp, dist::WriteOp>(op))
      nextBucket = &op;
    auto exchange = dyn_cast<dist::ExchangeOp>(op);
    if (!isFinal || !exchange ||
        !llvm::is_contained(
            {dist::ExchangeKind::AllReduce, dist::ExchangeKind::ReduceScatter},
            symbols.lookup<dist::RouteOp>(exchange.getRoute()).getKind()))
      continue;
    SetVector<Operation *> unpacking(op.user_begin(), op.user_end());
    for (size_t i = 0; i < unpacking.size(); ++i)
      unpacking.insert_range(unpacking[i]->getUsers());
    SmallVector<Operation *> early =
        llvm::filter_to_vector(unpacking, [&](Operation *each) {
          return each->isBeforeInBlock(nextBucket);
        });
    llvm::sort(early, [](Operation *a, Operation *b) {
      return b->isBeforeInBlock(a);
    });
    if (!unpacking.contains(nextBucket))
      for (Operation *each : early)
        each->moveAfter(nextBucket);
    nextBucket = &op;
  }
}

namespace {
struct StartEarly : suffuse::impl::StartEarlyPassBase<StartEarly> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    SmallVector<dist::ExchangeOp> exchanges;
    if (graph::TargetAttr::of(getOperation()).isCuda())
      getOperation().walk(
          [&](dist::ExchangeOp op) { exchanges.push_back(op); });
    for (dist::ExchangeOp op : exchanges)
      if (!needsNoWork(op) &&
          llvm::is_contained(
              {dist::ExchangeKind::AllToAll, dist::ExchangeKind::AllGather},
              symbols.lookup<dist::RouteOp>(op.getRoute()).getKind()))
        postponeOtherWork(op);
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>()) {
      function.walk([&](Block *block) { startEarly(*block, symbols); });
      if (grad::isBackward(function))
        postponeUnpacking(function.front(), symbols);
    }
  }
};
} // namespace
