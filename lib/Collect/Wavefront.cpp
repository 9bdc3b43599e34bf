//===- Wavefront.cpp - Orders micro-batches through the stages ------------===//
//
// Micro-batches come in side by side, op for op. Each rank should take them one
// after the other, and pass each on before it begins the next.
//
//  1. Cut each block into tasks. One ends in a send, or is what remains to do
//     once a send has arrived. It has the ops that no earlier task needs.
//  2. A position takes its tasks by the number of sends that lead to them, so
//     all micro-batches pass its first stage before any enters its second.
//  3. Estimate when each task ends, and sort all by that. Ranks then come to
//     the two ends of a send at about the same time.
//
// The result is one order for all ranks, which is why none can deadlock.
//
//===----------------------------------------------------------------------===//

#include "lib/Infer/Rule.h"
#include "lib/Passes.h"

#include "mlir/Transforms/RegionUtils.h"

#include <deque>
#include <map>

namespace suffuse {
#define GEN_PASS_DEF_WAVEFRONTPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

/// How many multiply-adds of a product take as long as one element of any other
/// op.
static constexpr double workPerElement = 16;

static double estimateWork(Operation *op) {
  std::optional<Rule> rule = getRule(op);
  return !rule ? 0 : rule->isProduct ? rule->work : rule->work * workPerElement;
}

namespace {
struct Task;

struct Step {
  Operation *op;
  /// Those of the block that it reads from.
  SmallVector<Step *> inputs;
  /// The most sends on any way to it.
  int64_t hops = 0;
  /// Its place in a depth-first walk from the results, which meets the
  /// micro-batches one by one.
  int64_t visit = -1;
  Task *task = nullptr;

  bool isSend() const { return isa<dist::SendOp>(op); }
};

struct Task {
  /// The send that ends it, or that it follows.
  Step *send;
  bool isAfterSend;
  SmallVector<Step *> steps;
  double end = 0;

  auto getKey() const {
    return std::tuple(send->hops + isAfterSend, isAfterSend, send->visit);
  }
};

class Wavefront {
public:
  Wavefront(Block &block, const dist::MeshInfo &mesh, int64_t axis)
      : mesh(mesh), axis(axis) {
    DenseMap<Operation *, Step *> stepOf;
    for (Operation &op : block) {
      Step &step = *(stepOf[&op] = &steps.emplace_back(Step{&op}));
      SetVector<Value> operands(op.operand_begin(), op.operand_end());
      getUsedValuesDefinedAbove(op.getRegions(), operands);
      for (Value operand : operands) {
        if (Step *input = stepOf.lookup(operand.getDefiningOp())) {
          step.inputs.push_back(input);
          step.hops = std::max(step.hops, input->hops + input->isSend());
        }
      }
    }
  }

  void apply() {
    numberVisits();
    findTasks();
    SmallVector<Task *> order(llvm::make_pointer_range(tasks));
    llvm::stable_sort(
        order, [](Task *a, Task *b) { return a->getKey() < b->getKey(); });
    std::map<int64_t, double> busyUntil;
    for (Task *task : order) {
      double &end = busyUntil[getPosition(*task)];
      end = std::max(end, gather(*task));
      for (Step *step : task->steps)
        end += estimateWork(step->op);
      task->end = end;
    }
    llvm::stable_sort(order, [](Task *a, Task *b) { return a->end < b->end; });

    Operation *terminator = steps.back().op;
    for (Task *task : order)
      for (Step *step : task->steps)
        step->op->moveBefore(terminator);
    for (Step &step : llvm::drop_end(steps))
      if (!step.task)
        step.op->moveBefore(terminator);
  }

private:
  void numberVisits() {
    int64_t count = 0;
    for (Step &root : llvm::reverse(steps)) {
      for (SmallVector<Step *> pending = {&root}; !pending.empty();) {
        Step *step = pending.pop_back_val();
        if (step->visit >= 0)
          continue;
        step->visit = count++;
        llvm::append_range(pending, llvm::reverse(step->inputs));
      }
    }
  }

  /// Gives each task the steps that it is for.
  void findTasks() {
    DenseSet<Step *> leadsToSend;
    for (Step &step : llvm::reverse(steps))
      if (step.isSend() || leadsToSend.contains(&step))
        leadsToSend.insert_range(step.inputs);

    // For each step, the task after the last send that it waits for.
    DenseMap<Step *, Task *> follows;
    for (Step &step : llvm::drop_end(steps)) {
      Task *last = nullptr;
      for (Step *input : step.inputs)
        if (Task *task = follows.lookup(input);
            task && (!last || last->getKey() < task->getKey()))
          last = task;
      if (step.isSend()) {
        tasks.push_back({&step, false, {&step}});
        last = &tasks.emplace_back(Task{&step, true});
      } else if (last && !leadsToSend.contains(&step)) {
        last->steps.push_back(&step);
      }
      follows[&step] = last;
    }
  }

  /// Adds the steps that `task` needs and no earlier one has, and says when
  /// those that others have are done.
  double gather(Task &task) {
    double ready = 0;
    for (SmallVector<Step *> pending = std::exchange(task.steps, {});
         !pending.empty();) {
      Step *step = pending.pop_back_val();
      if (step->task) {
        ready = std::max(ready, step->task->end);
        continue;
      }
      step->task = &task;
      task.steps.push_back(step);
      pending.append(step->inputs);
    }
    llvm::sort(task.steps,
               [](Step *a, Step *b) { return a->op->isBeforeInBlock(b->op); });
    return ready;
  }

  int64_t getPosition(const Task &task) const {
    Operation *send = task.send->op;
    const Sharding &layout = mesh.resolve(
        (task.isAfterSend ? send->getResult(0) : send->getOperand(0))
            .getType());
    return mesh.getPosition(layout.moveToRoot(mesh, 0), {&axis, 1});
  }

  const dist::MeshInfo &mesh;
  int64_t axis;
  std::deque<Step> steps;
  std::deque<Task> tasks;
};

struct OrderWavefront : suffuse::impl::WavefrontPassBase<OrderWavefront> {
  void runOnOperation() override {
    dist::PipelineOp pipeline = dist::findPipeline(getOperation());
    if (!pipeline)
      return markAllAnalysesPreserved();
    dist::MeshInfo mesh = dist::MeshInfo::of(getOperation());
    int64_t axis = mesh.findAxes(pipeline.getAxisAttr()).front();
    getOperation().walk([&](Block *block) {
      if (!block->getOps<dist::SendOp>().empty())
        Wavefront(*block, mesh, axis).apply();
    });
  }
};
} // namespace
