//===- Report.cpp - What one call costs, counted from the bundle ----------===//

#include "lib/Report/Report.h"
#include "lib/Bundle/LibraryCalls.h"
#include "lib/Sharding/WeightCount.h"
#include "lib/Support/ScaleName.h"

#include "lib/Bundle/Schema.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

namespace suffuse {

using Json = nlohmann::ordered_json;

namespace {
struct ExchangeUse {
  int64_t count = 0;
  bool isInLoop = false;
};

/// What one program does in one call.
struct Work {
  int64_t flops = 0;
  int64_t kernels = 0, kernelBytes = 0, workspaceBytes = 0;
  std::vector<ProductCost> products;
  std::map<int64_t, ExchangeUse> exchanges;
};

class WorkCounter {
public:
  WorkCounter(const fb::BundleT &bundle, std::optional<int64_t> steps)
      : bundle(bundle), steps(steps) {}

  Work run(const fb::ProgramT &program) {
    countAll(program.prepare, 0);
    countAll(program.call, 1);
    return work;
  }

private:
  void countAll(const InstructionList &instructions, int64_t times) {
    for (const auto &instruction : instructions)
      visitAction(*instruction,
                  [&](const auto &action) { count(action, times); });
  }

  void count(const ProductCost &each, int64_t times) {
    if (times == 0)
      return;
    auto alike = std::ranges::find_if(work.products, [&](const auto &known) {
      return known.kind == each.kind && known.isByLibrary == each.isByLibrary &&
             known.dtype == each.dtype;
    });
    if (alike == work.products.end())
      alike = work.products.insert(
          alike, {each.kind, each.isByLibrary, each.dtype, 0});
    addProduct(alike->flops, each.flops, times);
    addProduct(work.flops, each.flops, times);
  }

  void count(const fb::LaunchT &launch, int64_t times) {
    const fb::KernelT &kernel = *bundle.kernels[launch.kernel];
    if (kernel.flops == 0)
      addProduct(work.kernelBytes, kernel.bytes, times);
    else
      count({kernel.product ? getName(*kernel.product) : "unknown",
             /*isByLibrary=*/false, kernel.dtype, kernel.flops},
            times);
    work.kernels += times;
  }

  void count(const fb::LibraryCallT &call, int64_t times) {
    int64_t flops =
        visitCall(call, [](const auto &view) { return view.countFlops(); });
    count({getName(call.kind), /*isByLibrary=*/true, call.inputs.front()->dtype,
           flops},
          times);
    work.kernels += times;
    if (bundle.target == "cuda")
      work.workspaceBytes =
          std::max(work.workspaceBytes, getWorkspaceLimit(call));
  }

  void count(const fb::CopyT &copy, int64_t times) {
    addProduct(work.kernelBytes, 2 * getSpanBytes(*copy.source), times);
  }

  void count(const fb::PutRowsT &put, int64_t times) {
    addProduct(work.kernelBytes, 2 * getSpanBytes(*put.piece), times);
  }

  void count(const fb::StartT &start, int64_t times) {
    ExchangeUse &use = work.exchanges[start.exchange];
    use.count += times;
    use.isInLoop |= loopRuns.has_value();
  }

  void count(const fb::LoopT &loop, int64_t times) {
    int64_t allSteps = 0;
    addProduct(allSteps, times,
               getRowCount(*bundle.tables[loop.table_index], steps));
    std::optional<int64_t> outerRuns = std::exchange(loopRuns, times);
    countAll(loop.body, allSteps);
    loopRuns = outerRuns;
  }

  int64_t countFlops(const InstructionList &instructions) const {
    WorkCounter counter(bundle, steps);
    counter.countAll(instructions, 1);
    return counter.work.flops;
  }

  /// A branch on data counts as if it always took its dearer side.
  void count(const fb::IfT &branch, int64_t times) {
    int64_t elseTimes = 0;
    addProduct(elseTimes, branch.else_steps, loopRuns.value_or(1));
    if (branch.predicate &&
        countFlops(branch.else_body) > countFlops(branch.then_body))
      elseTimes = times;
    elseTimes = std::min(elseTimes, times);
    countAll(branch.then_body, times - elseTimes);
    countAll(branch.else_body, elseTimes);
  }

  /// Waits, checks and tables do not appear in the report.
  void count(const flatbuffers::NativeTable &, int64_t) {}

  const fb::BundleT &bundle;
  std::optional<int64_t> steps;
  /// How often the innermost loop runs from start to end.
  std::optional<int64_t> loopRuns;
  Work work;
};
} // namespace

/// Lists the exchanges that ranks take part in, and adds up what they send.
static void countCollectives(CallCost &cost, const fb::BundleT &bundle,
                             const Mesh &mesh,
                             const std::vector<Work> &workOfProgram) {
  std::map<int64_t, ExchangeUse> uses;
  for (const Work &work : workOfProgram)
    uses.insert(work.exchanges.begin(), work.exchanges.end());

  // Equal blocks of a model have equal exchanges.
  std::map<std::pair<Sharding, Sharding>, std::vector<int64_t>> counted;
  for (auto [index, use] : uses) {
    const fb::ExchangeT &exchange = *bundle.exchanges[index];
    if (exchange.kind == fb::ExchangeKind::LocalSlice)
      continue;
    auto [known, isNew] = counted.try_emplace(
        {fromSchema(*exchange.from), fromSchema(*exchange.to)});
    auto &[ends, elementsSent] = *known;
    if (isNew)
      elementsSent = countElementsSent(mesh, ends.first, ends.second);
    int64_t elementSize = getElementSize(exchange.dtype), bytes = 0;
    for (int64_t rank = 0; rank < mesh.getRankCount(); ++rank) {
      addProduct(bytes, elementsSent[rank], elementSize);
      addProduct(cost.bytesSent[rank], elementsSent[rank],
                 elementSize * use.count);
    }
    cost.collectives.push_back({&exchange, bytes, use.count, use.isInLoop});
  }
}

static std::vector<int64_t> countHeld(const auto &ports, const Mesh &mesh) {
  WeightCount count;
  for (const auto &port : ports)
    count.add(port->name, fromSchema(*port->sharding),
              getElementSize(port->dtype));
  return count.getBytesByRank(mesh);
}

CallCost countCall(const fb::BundleT &bundle, std::optional<int64_t> steps) {
  checkSteps(bundle, steps);
  Mesh mesh = fromSchema(*bundle.mesh);
  std::vector<Work> workOfProgram;
  workOfProgram.reserve(bundle.programs.size());
  for (const auto &program : bundle.programs)
    workOfProgram.push_back(WorkCounter(bundle, steps).run(*program));

  CallCost cost;
  cost.peakBytes = countHeld(bundle.weights, mesh);
  cost.savedBytes = countHeld(bundle.saved, mesh);
  cost.stateBytes = countHeld(bundle.state, mesh);
  int64_t mostFlops = 0;
  for (size_t rank = 0; rank < bundle.ranks.size(); ++rank) {
    const fb::ProgramT &program = *bundle.programs[bundle.ranks[rank]->program];
    const Work &work = workOfProgram[bundle.ranks[rank]->program];
    cost.bytesSent.push_back(0);
    cost.flops.push_back(work.flops);
    cost.kernelBytes.push_back(work.kernelBytes);
    cost.workspaceBytes.push_back(work.workspaceBytes);
    cost.arenaBytes.push_back(program.arena_bytes);
    for (int64_t bytes : program.prepared_bytes)
      addProduct(cost.arenaBytes.back(), bytes, 1);
    for (int64_t bytes : {cost.arenaBytes.back(), work.workspaceBytes,
                          cost.savedBytes[rank], cost.stateBytes[rank]})
      addProduct(cost.peakBytes[rank], bytes, 1);
    cost.kernels = std::max(cost.kernels, work.kernels);
    if (work.flops > mostFlops) {
      mostFlops = work.flops;
      cost.products = work.products;
    }
  }
  countCollectives(cost, bundle, mesh, workOfProgram);
  return cost;
}

/// What a send between stages moves.
static Json describeBoundary(const fb::ExchangeT &exchange, const Mesh &mesh) {
  Sharding from = fromSchema(*exchange.from), to = fromSchema(*exchange.to);
  Json layout = Json::array();
  for (const Partition &partition : to.dims) {
    Json &axes = layout.emplace_back(Json::array());
    for (int64_t axis : partition.axes)
      axes.push_back(mesh.getNames()[axis]);
  }
  std::set<std::vector<int64_t>> localShapes;
  for (int64_t rank = 0; rank < mesh.getRankCount(); ++rank)
    if (to.isHeldBy(mesh, rank))
      localShapes.insert(to.getLocalShape(mesh, rank));
  return {{"from", mesh.getPosition(from.moveToRoot(mesh, 0), exchange.axes)},
          {"to", mesh.getPosition(to.moveToRoot(mesh, 0), exchange.axes)},
          {"dtype", getName(exchange.dtype)},
          {"shape", to.shape},
          {"layout", layout},
          {"local_shapes", localShapes}};
}

static Json describePass(const fb::BundleT &bundle, const CallCost &cost) {
  Mesh mesh = fromSchema(*bundle.mesh);
  Json collectives = Json::array();
  for (const auto &[exchange, bytes, count, isInLoop] : cost.collectives) {
    Json axes = Json::array();
    for (int64_t axis : exchange->axes)
      axes.push_back(bundle.mesh->axis_names[axis]);
    collectives.push_back({{"kind", getName(exchange->kind)},
                           {"axes", axes},
                           {"bytes", bytes},
                           {"count", count},
                           {"in_loop", isInLoop},
                           {"location", exchange->location},
                           {"reason", exchange->reason}});
    if (!exchange->module_path.empty())
      collectives.back()["module"] = exchange->module_path;
    if (exchange->kind == fb::ExchangeKind::Send)
      collectives.back()["boundary"] = describeBoundary(*exchange, mesh);
  }
  Json products = Json::array();
  for (const auto &[kind, isByLibrary, dtype, flops] : cost.products)
    products.push_back({{"kind", kind},
                        {"by", isByLibrary ? "library" : "kernel"},
                        {"dtype", getName(dtype)},
                        {"flops", flops}});
  return {{"bytes_sent", cost.bytesSent},
          {"flops", cost.flops},
          {"products", products},
          {"collectives", collectives},
          {"kernels", cost.kernels},
          {"kernel_bytes", cost.kernelBytes},
          {"arena_bytes", cost.arenaBytes},
          {"workspace_bytes", cost.workspaceBytes},
          {"peak_bytes", cost.peakBytes}};
}

static Json describeQuantized(const fb::BundleT &bundle) {
  std::map<std::string, const fb::PortT *> ports;
  for (const auto &port : bundle.weights)
    ports.emplace(port->name, port.get());
  Json quantized = Json::object();
  for (const auto &[name, port] : ports)
    if (auto scales = ports.find(getScaleName(name));
        scales != ports.end() && isQuantized(port->dtype))
      quantized[name] = {{"dtype", getName(port->dtype)},
                         {"scales", scales->second->sharding->shape}};
  return quantized;
}

std::string makeReport(const fb::BundleT &bundle, const CallCost &cost) {
  Json report = describePass(bundle, cost);
  if (Json quantized = describeQuantized(bundle); !quantized.empty())
    report["quantized"] = quantized;
  if (!bundle.state.empty())
    report["state_bytes"] = cost.stateBytes;
  if (bundle.backward) {
    CallCost back = countCall(*bundle.backward);
    std::vector<int64_t> peak = cost.peakBytes;
    for (auto *more : {&back.arenaBytes, &back.workspaceBytes})
      std::ranges::transform(peak, *more, peak.begin(), std::plus());
    report["peak_bytes"] = peak;
    report["saved_bytes"] = cost.savedBytes;
    report["backward"] = describePass(*bundle.backward, back);
    report["backward"].erase("peak_bytes");
  }
  // A location holds a file's name, which need not be UTF-8.
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string makeReport(const fb::BundleT &bundle,
                       std::optional<int64_t> steps) {
  return makeReport(bundle, countCall(bundle, steps));
}

} // namespace suffuse
