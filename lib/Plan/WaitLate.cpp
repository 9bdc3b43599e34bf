//===- WaitLate.cpp - Waits for an exchange only when its memory is needed ===//
//
// A wait goes in front of the first instruction that touches the exchange's
// target or writes its source. That is judged by addresses, so it is right
// whatever the memory plan did, and as late as that plan allows.
//
// A send between stages may stay under way past the end of a branch or a step.
// It then gets a wait on each path, and those that find it done do nothing. Any
// other exchange ends within its run of kernels, which a GPU can then replay.
//
//===----------------------------------------------------------------------===//

#include "dialects/Plan/MemoryOrder.h"
#include "lib/Passes.h"

namespace suffuse {
#define GEN_PASS_DEF_WAITLATEPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

/// Whether a run of kernels that a device could replay ends at `op`.
static bool needsHost(Operation *op) {
  auto declared = dyn_cast<MemoryEffectOpInterface>(op);
  SmallVector<MemoryEffects::EffectInstance> effects;
  if (declared)
    declared.getEffectsOnResource(plan::Host::get(), effects);
  return !op->hasTrait<plan::Instruction>() || !effects.empty();
}

namespace {
/// The bytes of a buffer. An absent one has none.
struct Extent {
  explicit Extent(Value value) {
    if (!value)
      return;
    auto buffer = value.getDefiningOp<plan::BufferOp>();
    memory = {buffer.getSpace(), buffer.getSourceAttr()};
    begin = buffer.getOffset();
    end = begin + plan::getSpan(value) *
                      getElementBytes(buffer.getType().getElementType());
  }

  bool overlaps(const Extent &other) const {
    return memory == other.memory &&
           std::max(begin, other.begin) < std::min(end, other.end);
  }
  bool contains(const Extent &other) const {
    return memory == other.memory && begin <= other.begin && other.end <= end;
  }

  std::pair<plan::Space, Attribute> memory;
  int64_t begin = 0, end = 0;
};

using UnderWay = SetVector<plan::StartOp>;

class Waiter {
public:
  explicit Waiter(ModuleOp module) : symbols(module) {}

  void visit(Block &block, UnderWay &underWay) {
    for (Operation &op : block) {
      if (isa<plan::BufferOp>(op))
        continue;
      if (auto wait = dyn_cast<plan::WaitOp>(op)) {
        underWay.remove_if([&](plan::StartOp start) {
          return start.getRoute() == wait.getRoute();
        });
        continue;
      }
      underWay.remove_if([&](plan::StartOp start) {
        if (!mustEndBefore(start, &op))
          return false;
        OpBuilder builder(&op);
        plan::WaitOp::create(builder, start.getLoc(), start.getRouteAttr());
        return true;
      });
      if (auto start = dyn_cast<plan::StartOp>(op))
        underWay.insert(start);
      else if (auto loop = dyn_cast<plan::LoopOp>(op))
        visit(loop, underWay);
      else if (auto branch = dyn_cast<plan::IfOp>(op))
        visit(branch, underWay);
    }
  }

private:
  /// A step begins with whatever the one before may have left under way.
  void visit(plan::LoopOp loop, UnderWay &underWay) {
    UnderWay atBeginning;
    do {
      underWay = atBeginning;
      visit(loop.getBody().front(), underWay);
    } while (atBeginning.set_union(underWay));
  }

  void visit(plan::IfOp branch, UnderWay &underWay) {
    UnderWay otherwise = underWay;
    visit(branch.getThenBody().front(), underWay);
    visit(branch.getElseBody().front(), otherwise);
    underWay.set_union(otherwise);
  }

  bool mustEndBefore(plan::StartOp start, Operation *op) {
    if (op == start || isa<plan::LoopOp, func::ReturnOp>(op))
      return true;
    if (symbols.lookup<dist::RouteOp>(start.getRoute()).getKind() !=
            dist::ExchangeKind::Send &&
        needsHost(op))
      return true;

    Extent source(start.getSource()), target(start.getTarget());
    // The next row follows the end of a step.
    if (auto loop = dyn_cast<plan::LoopOp>(op->getParentOp());
        loop && isa<plan::YieldOp>(op))
      return source.overlaps(Extent(loop.getRow()));
    return llvm::any_of(op->getOpOperands(), [&](OpOperand &use) {
      Extent used(use.get());
      // A shard that lies between its halos is not written, and can be read.
      return source.overlaps(used)
                 ? hasEffect<MemoryEffects::Write>(op, use.get()) ||
                       (target.overlaps(used) && !source.contains(used))
                 : target.overlaps(used);
    });
  }

  SymbolTable symbols;
};

struct WaitLate : suffuse::impl::WaitLatePassBase<WaitLate> {
  void runOnOperation() override {
    Waiter waiter(getOperation());
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>()) {
      function.walk([](plan::WaitOp op) { op.erase(); });
      UnderWay underWay;
      waiter.visit(function.front(), underWay);
    }
  }
};
} // namespace
