//===- GroupProducts.cpp - One call for matmuls that share an operand -----===//
//
// Queries, keys and values come from one tensor, and every block's modulation
// from another. The library takes a batch as a list of addresses, so such
// products run as one, and their weights need not be neighbours or be copied.
//
//===----------------------------------------------------------------------===//

#include "lib/Passes.h"
#include "lib/Plan/MemoryPlan.h"

namespace suffuse {
#define GEN_PASS_DEF_GROUPPRODUCTSPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

/// Of the results that a group computes ahead of other work.
static constexpr int64_t maxEarlyBytes = 16 << 20;

static bool isGroupable(Operation *op) {
  auto linear = dyn_cast<plan::LinearOp>(op);
  return (linear ? !linear.getGelu() : isa<graph::MatmulOp>(op)) &&
         rankOf(op->getOperand(1)) == 2 &&
         !isFloat8(elementOf(op->getOperand(1)));
}

/// The first exchange that `op` leads to through no other product, or null.
static Operation *findExchange(Operation *op) {
  constexpr size_t maxSearched = 8;
  SetVector<Operation *> users;
  users.insert_range(op->getUsers());
  for (size_t i = 0; i < std::min(users.size(), maxSearched); ++i) {
    if (isa<dist::ExchangeOp>(users[i]))
      return users[i];
    if (isa<plan::DispatchOp, plan::AliasOp, plan::JoinOp>(users[i]))
      users.insert_range(users[i]->getUsers());
  }
  return nullptr;
}

/// Makes `value` exist before `place`, if that takes no work.
static bool provideBefore(Value value, Operation *place) {
  Operation *op = value.getDefiningOp();
  if (!op || op->getBlock() != place->getBlock() || op->isBeforeInBlock(place))
    return true;
  if (!isa<dist::ReadOp, arith::ConstantOp>(op) &&
      !(isa<plan::AliasOp>(op) && provideBefore(op->getOperand(0), place)))
    return false;
  op->moveBefore(place);
  return true;
}

namespace {
struct Group {
  SmallVector<Operation *> members;
  /// How many computations the block has up to the last member.
  int64_t position = 0;
  int64_t earlyBytes = 0;

  bool tryAdd(Operation *op, int64_t at) {
    Value result = op->getResult(0);
    int64_t early = earlyBytes;
    if (!members.empty()) {
      if (early > 0 || at > position + 1)
        early += countOf(result) * getElementBytes(elementOf(result));
      if (early > maxEarlyBytes ||
          !llvm::all_of(op->getOperands(), [&](Value operand) {
            return provideBefore(operand, members.front());
          }))
        return false;
    }
    members.push_back(op);
    position = at;
    earlyBytes = early;
    return true;
  }

  void replaceMembers() const {
    SmallVector<Value> rhs, biases;
    SmallVector<Type> types;
    for (Operation *member : members) {
      rhs.push_back(member->getOperand(1));
      llvm::append_range(biases, member->getOperands().drop_front(2));
      types.push_back(member->getResult(0).getType());
    }
    Operation *first = members.front();
    OpBuilder builder(first);
    auto group = plan::LinearGroupOp::create(builder, first->getLoc(), types,
                                             first->getOperand(0), rhs, biases);
    for (auto [member, result] : llvm::zip(members, group.getResults())) {
      plan::copyPlacement(member->getResult(0), result);
      member->getResult(0).replaceAllUsesWith(result);
      member->erase();
    }
  }
};
} // namespace

/// Equal for products that one batch can hold. Those that travel apart stay
/// apart, so that one can travel while the next is computed.
static auto getKey(Operation *op) {
  Value result = op->getResult(0);
  return std::tuple(op->getOperand(0), plan::getBufferType(op->getOperand(1)),
                    op->getNumOperands(), result.getType(),
                    plan::getStrides(result).end()[-2], findExchange(op));
}

static void groupProducts(Block &block) {
  SmallVector<Group> groups;
  DenseMap<decltype(getKey(nullptr)), size_t> latest;
  int64_t position = 0;
  for (Operation &op : block) {
    position += isComputation(&op);
    if (op.getNumRegions() > 0)
      latest.clear();
    if (!isGroupable(&op))
      continue;
    auto [entry, isNew] = latest.try_emplace(getKey(&op));
    if (!isNew && groups[entry->second].tryAdd(&op, position))
      continue;
    entry->second = groups.size();
    groups.emplace_back().tryAdd(&op, position);
  }
  for (const Group &group : groups)
    if (group.members.size() > 1)
      group.replaceMembers();
}

namespace {
struct GroupProducts : suffuse::impl::GroupProductsPassBase<GroupProducts> {
  void runOnOperation() override {
    if (!graph::TargetAttr::of(getOperation()).isCuda())
      return markAllAnalysesPreserved();
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      function.walk([](Block *block) { groupProducts(*block); });
  }
};
} // namespace
