//===- Executor.cpp - Runs the program of one rank ------------------------===//

#include "lib/Runtime/Executor.h"

#include "lib/Support/Fail.h"

#include <fmt/ranges.h>

#include <utility>

namespace suffuse::runtime {

using TableFunction = void(void **inputs, int64_t step, int64_t steps,
                           double *row);

static std::byte *asBytes(void *address) {
  return static_cast<std::byte *>(address);
}

static std::vector<const fb::BufferT *>
getPointers(const std::vector<std::unique_ptr<fb::BufferT>> &buffers) {
  std::vector<const fb::BufferT *> pointers;
  pointers.reserve(buffers.size());
  for (const auto &buffer : buffers)
    pointers.push_back(buffer.get());
  return pointers;
}

/// `message`, with `values` in the place of each "{}".
static std::string fillIn(std::string message, std::span<const double> values) {
  size_t at = 0;
  for (double value : values) {
    // Most were f32 to the user, who knows 0.3 and not 0.30000001192092896.
    auto narrow = static_cast<float>(value);
    at = message.find("{}", at);
    if (at != std::string::npos)
      message.replace(at, 2,
                      narrow == value ? fmt::to_string(narrow)
                                      : fmt::to_string(value));
  }
  return message;
}

Executor::Executor(const fb::BundleT &bundle, int64_t rank,
                   const HostCode &hostCode, Device &device,
                   Executable &executable, Communicator &communicator)
    : bundle(bundle), rank(rank),
      program(*bundle.programs[bundle.ranks[rank]->program]),
      hostCode(hostCode), device(device), executable(executable),
      communicator(communicator),
      // One copy of a port costs less than recording the steps in every call.
      memory(bundle, rank, device, executable.replays()),
      tables(bundle.tables.size()) {
  memory.acquire();
  isResolvingPrepare = true;
  prepareBlock = resolveAll(program.prepare);
  isResolvingPrepare = false;
  if (executable.replays())
    replayPlan.emplace(bundle);
  callBlock = resolveSegments(program.call);
  replayPlan.reset();
  resolveZeroing();
  executable.acquire();
  resizeTables(std::nullopt);
}

//===----------------------------------------------------------------------===//
// Resolving instructions
//===----------------------------------------------------------------------===//

Executor::Block Executor::resolveAll(InstructionSpan instructions) {
  Block block;
  for (const auto &instruction : instructions) {
    try {
      Action action =
          visitAction(*instruction, [&]<typename Found>(const Found &found) {
            if constexpr (std::is_same_v<Found, fb::CheckT>)
              return resolve(found, instruction->location);
            else
              return resolve(found);
          });
      block.emplace_back(
          [this, &stored = *instruction, action = std::move(action)] {
            isObserved() ? observe(stored, action) : action();
          });
    } catch (const Error &error) {
      // Within a loop, the innermost instruction has already named its place.
      if (instruction->location.empty() || instruction->action.AsLoop() ||
          instruction->action.AsIf())
        throw;
      fail("{} (rank {}, {})", error.what(), rank, instruction->location);
    }
  }
  return block;
}

Executor::Action Executor::resolve(const fb::LaunchT &launch) {
  return [this, kernel = launch.kernel,
          gapped = launch.gapped_kernel.value_or(launch.kernel),
          buffers = memory.track(getPointers(launch.buffers))] {
    executable.launch(memory.hasGaps() ? gapped : kernel, buffers);
  };
}

Executor::Action Executor::resolve(const fb::LibraryCallT &stored) {
  LibraryCall *call =
      libraryCalls.emplace_back(executable.makeCall(stored)).get();
  std::span<void *> inputs = memory.track(getPointers(stored.inputs)),
                    outputs = memory.track(getPointers(stored.outputs));
  // Within the prepare part, an input may have only just been computed.
  bool packsFirst = !stored.prepared.empty() && isResolvingPrepare;
  if (!stored.prepared.empty() && !packsFirst)
    packings.push_back({&stored, [call, inputs] { call->pack(inputs); }});
  return [call, inputs, outputs, packsFirst] {
    if (packsFirst)
      call->pack(inputs);
    call->run(inputs, outputs);
  };
}

Executor::Action Executor::resolve(const fb::CopyT &copy) {
  const fb::BufferT &source = *copy.source, &target = *copy.target;
  StridedCopy plan(source.shape, source.strides, target.strides,
                   getElementSize(source.dtype));
  return [this, plan, at = memory.track({&target, &source})] {
    device.copy(asBytes(at[0]), asBytes(at[1]), plan);
  };
}

Executor::Action Executor::resolve(const fb::StartT &start) {
  return [this, &start,
          at = memory.track({start.source.get(), start.target.get()})] {
    isUnderWay[start.exchange] = true;
    communicator.start(start.exchange,
                       {asBytes(at[0]), getStrides(start.source),
                        asBytes(at[1]), getStrides(start.target)});
  };
}

/// Whatever preparing has left in them is gone before the first call.
void Executor::resolveZeroing() {
  forEachAction<fb::StartT>(program.call, [&](const fb::StartT &start) {
    const fb::BufferT *target = start.target.get();
    if (bundle.exchanges[start.exchange]->kind != fb::ExchangeKind::Send ||
        !target || target->space != fb::Space::Arena)
      return;
    StridedCopy plan(target->shape, std::vector<int64_t>(target->shape.size()),
                     target->strides, getElementSize(target->dtype));
    zeroBlock.emplace_back([this, plan, at = memory.track({target})] {
      device.copy(asBytes(at[0]), memory.getZero(), plan);
    });
  });
}

Executor::Action Executor::resolve(const fb::WaitT &wait) {
  return [this, exchange = wait.exchange] { finishExchange(exchange); };
}

Executor::Action Executor::resolve(const fb::FillTableT &fill) {
  auto *fillRow = hostCode.getFunction<TableFunction>(
      bundle.tables[fill.table_index]->symbol);
  // The function runs on the host, so it reads copies of its inputs.
  std::vector<std::vector<std::byte>> copies;
  copies.reserve(fill.inputs.size());
  for (const auto &input : fill.inputs)
    copies.emplace_back(getSpanBytes(*input));

  return [this, fillRow, &table = tables[fill.table_index],
          at = memory.track(getPointers(fill.inputs)), copies,
          arguments = std::vector<void *>(copies.size())]() mutable {
    for (size_t i = 0; i < copies.size(); ++i) {
      device.copy(copies[i].data(), asBytes(at[i]),
                  StridedCopy(copies[i].size()));
      arguments[i] = copies[i].data();
    }
    for (int64_t row = 0; row < table.rows; ++row)
      fillRow(arguments.data(), row, table.rows, table.getRow(row));
  };
}

Executor::Action Executor::resolve(const fb::FirstRowsT &first) {
  Table &table = tables[first.table_index];
  return [this, &table, count = countElements(first.rows->shape),
          at = memory.track({first.rows.get()})] {
    table.values.resize(std::max(count, table.rows * table.columns));
    uploadRows(table, 0, count / table.columns, at[0]);
  };
}

Executor::Block Executor::resolveSegments(InstructionSpan body) {
  if (!replayPlan)
    return resolveAll(body);
  std::vector<int64_t> columns;
  if (!enclosingTables.empty())
    columns = findBranchColumns(bundle, enclosingTables.back());
  Block block;
  for (const ReplaySegment &segment : replayPlan->findSegments(body)) {
    // No exchange may lead into a recording, or out of one.
    Action run = [this, part = resolveAll(segment.instructions),
                  exchanges = segment.exchanges] {
      runBlock(part);
      for (int64_t exchange : exchanges)
        finishExchange(exchange);
    };
    if (!segment.isReplayable) {
      block.push_back(std::move(run));
      continue;
    }
    SegmentKey key{.segment = segmentCount++,
                   .branches = std::vector<bool>(columns.size())};
    block.emplace_back([this, run = std::move(run), columns, key]() mutable {
      if (isObserved())
        return run();
      key.addressVersion = memory.getAddressVersion();
      for (size_t i = 0; i < columns.size(); ++i)
        key.branches[i] = getColumn(columns[i]) != 0;
      executable.runSegment(key, run);
    });
  }
  return block;
}

Executor::Action Executor::resolve(const fb::LoopT &loop) {
  size_t countedBefore = countedLoops.size();
  enclosingTables.push_back(loop.table_index);
  Block body = resolveSegments(loop.body);
  bool counts = !isInBranch && countedLoops.size() == countedBefore;
  if (counts)
    countedLoops.push_back(enclosingTables);
  enclosingTables.pop_back();

  return
      [this, body = std::move(body), counts, &table = tables[loop.table_index],
       at = memory.track({loop.row.get()})] {
        Table *outerTable = std::exchange(loopTable, &table);
        int64_t outerStep = step;
        for (step = 0; step < table.rows; ++step) {
          checkNotStopped();
          Timeline::Clock::time_point begin = Timeline::Clock::now();
          uploadRows(table, step, 1, at[0]);
          runBlock(body);
          if (timeline)
            timeline->addStep(step, begin);
          stepsDone->fetch_add(counts, std::memory_order_relaxed);
        }
        loopTable = outerTable;
        step = outerStep;
      };
}

Executor::Action Executor::resolve(const fb::IfT &branch) {
  bool wasInBranch = std::exchange(isInBranch, true);
  auto resolveSide = [&](InstructionSpan side) {
    return waitsForData(branch) ? resolveSegments(side) : resolveAll(side);
  };
  Block thenBlock = resolveSide(branch.then_body);
  Block elseBlock = resolveSide(branch.else_body);
  isInBranch = wasInBranch;
  return [this, &branch, at = memory.track({branch.predicate.get()}),
          thenBlock = std::move(thenBlock), elseBlock = std::move(elseBlock)] {
    std::byte predicate{};
    if (branch.predicate)
      device.copy(&predicate, asBytes(at[0]), StridedCopy(1));
    bool holds = branch.predicate ? predicate != std::byte{0}
                                  : getColumn(branch.column) != 0;
    if (branch.skips)
      skips.try_emplace(loopTable ? step : 0, true).first->second &= !holds;
    runBlock(holds ? thenBlock : elseBlock);
  };
}

Executor::Action Executor::resolve(const fb::PreviewT &preview) {
  return [this, &value = *preview.value,
          at = memory.track({preview.value.get()})] {
    if (!previews)
      return;
    std::vector<std::byte> bytes(getSpanBytes(value));
    device.copy(bytes.data(), asBytes(at[0]), StridedCopy(bytes.size()));
    previews->add({step, &value, std::move(bytes)}, limit.stop);
  };
}

Executor::Action Executor::resolve(const fb::PutRowsT &put) {
  int64_t extent = put.whole->shape[0], run = put.run;
  int64_t rowBytes = getSpanBytes(*put.whole) / extent;
  int64_t runs = (extent + run - 1) / run, part = put.piece->shape[0] / runs;
  return [=, this, column = put.column,
          at = memory.track({put.whole.get(), put.piece.get()})] {
    double place = getColumn(column);
    if (!(place >= 0 && place < static_cast<double>(run)))
      return;
    auto first = static_cast<int64_t>(place);
    auto copyRuns = [&](int64_t begin, int64_t count, int64_t length) {
      if (count == 0 || first >= length)
        return;
      device.copy(asBytes(at[0]) + (begin * run + first) * rowBytes,
                  asBytes(at[1]) + begin * part * rowBytes,
                  StridedCopy(std::array{count, std::min(part, length - first) *
                                                    rowBytes},
                              std::array<int64_t, 2>{part * rowBytes, 1},
                              std::array<int64_t, 2>{run * rowBytes, 1}, 1));
    };
    copyRuns(0, extent / run, run);
    copyRuns(extent / run, 1, extent % run);
  };
}

Executor::Action Executor::resolve(const fb::CheckT &check,
                                   const std::string &location) {
  return
      [this, &check, &location, at = memory.track({check.holds.get()}),
       shownAt = memory.track(getPointers(check.shown)),
       holds = std::vector<std::byte>(getSpanBytes(*check.holds))]() mutable {
        device.copy(holds.data(), asBytes(at[0]), StridedCopy(holds.size()));
        size_t breach = std::ranges::find(holds, std::byte{0}) - holds.begin();
        if (breach == holds.size())
          return;
        std::vector<double> values(shownAt.size());
        for (size_t i = 0; i < values.size(); ++i)
          device.copy(asBytes(&values[i]),
                      asBytes(shownAt[i]) + breach * sizeof(double),
                      StridedCopy(sizeof(double)));
        fail("{} ({})", fillIn(check.message, values), location);
      };
}

//===----------------------------------------------------------------------===//
// Running
//===----------------------------------------------------------------------===//

void Executor::prepare(WeightReader &weights, WeightStore &store,
                       std::stop_token stop) {
  setLimit({.stop = std::move(stop)});
  // The last call may still be reading the old weights.
  device.synchronize();
  std::vector<bool> changed(bundle.weights.size());
  for (size_t i = 0; i < changed.size(); ++i)
    changed[i] = weights.find(i) != nullptr;
  StaleWork work = std::exchange(isPrepared, false)
                       ? StaleWork(bundle, program, std::move(changed))
                       : StaleWork(program);
  memory.placeWeights(weights, store);
  runPreparation(work);
  isPrepared = true;
}

void Executor::runPreparation(const StaleWork &work) {
  timeline = nullptr;
  finiteCheck.reset();
  memory.claimPrepared(work.values);
  for (size_t i = 0; i < prepareBlock.size(); ++i) {
    checkNotStopped();
    if (work.instructions[i])
      prepareBlock[i]();
  }
  memory.sharePrepared(work.values);
  for (const Packing &packing : packings) {
    checkNotStopped();
    if (std::ranges::any_of(packing.call->prepared, [&](int64_t input) {
          return work.changes(*packing.call->inputs[input]);
        }))
      packing.run();
  }
  runBlock(zeroBlock);
  device.synchronize();
}

void Executor::release(Release what) {
  executable.release(what);
  communicator.release();
  memory.release(what);
  isPrepared &= what != Release::Everything;
  isParked = isPrepared && (isParked || what == Release::Device);
}

void Executor::unpark(WeightStore &store) {
  if (!isParked)
    return;
  setLimit({});
  memory.unparkWeights(store);
  runPreparation(StaleWork(program));
  isParked = false;
}

void Executor::acquire() {
  setLimit({});
  memory.acquire();
  communicator.acquire();
  executable.acquire();
  if (isPrepared && !isParked && preparesIntoArena(program))
    return runPreparation(StaleWork(program));
  runBlock(zeroBlock);
  device.synchronize();
}

double Executor::run(const Call &call, std::stop_token stop) {
  setLimit({call.timeout, std::move(stop)});
  stepsDone = call.stepsDone;
  loopTable = nullptr;
  isUnderWay.assign(bundle.exchanges.size(), false);
  resizeTables(call.steps);
  previews = call.previews;
  skips.clear();
  if (!bundle.state.empty())
    memory.chooseState(call.state, call.resetsState);
  // The check reads buffers as their strides say.
  memory.placeCall(call.inputs, call.outputs, call.seed, call.saved,
                   /*allowsGaps=*/!call.checksFinite);
  timeline = call.timeline;
  finiteCheck.reset();
  if (call.checksFinite)
    finiteCheck.emplace(bundle, rank, device, memory).checkInputs();
  double seconds = NAN;
  try {
    if (call.waits)
      seconds = device.time([&] { runBlock(callBlock); });
    else
      runBlock(callBlock);
  } catch (const MissingPeer &missing) {
    failWaiting(missing);
  }
  if (finiteCheck)
    finiteCheck->checkOutputs();
  memory.deliverOutputs(call.outputs);
  if (call.waits)
    device.synchronize();
  return seconds;
}

void Executor::setLimit(WaitLimit newLimit) {
  limit = std::move(newLimit);
  communicator.setLimit(limit);
}

int64_t Executor::countSteps(std::optional<int64_t> steps) const {
  int64_t count = 0;
  for (const std::vector<int64_t> &nest : countedLoops) {
    int64_t repeats = 1;
    for (int64_t table : nest)
      repeats *= getRowCount(*bundle.tables[table], steps);
    count += repeats;
  }
  return count;
}

std::vector<int64_t> Executor::listSkippedSteps() const {
  std::vector<int64_t> steps;
  for (auto [decided, isSkipped] : skips)
    if (isSkipped)
      steps.push_back(decided);
  return steps;
}

void Executor::resizeTables(std::optional<int64_t> steps) {
  for (size_t i = 0; i < tables.size(); ++i) {
    tables[i].rows = getRowCount(*bundle.tables[i], steps);
    tables[i].columns = bundle.tables[i]->columns;
    tables[i].values.assign(tables[i].rows * tables[i].columns, 0);
  }
}

void Executor::runBlock(const Block &block) const {
  for (const Action &action : block) {
    checkNotStopped();
    action();
  }
}

void Executor::finishExchange(int64_t exchange) {
  if (isUnderWay[exchange])
    communicator.wait(exchange);
  isUnderWay[exchange] = false;
}

void Executor::observe(const fb::InstructionT &instruction,
                       const Action &action) {
  Timeline::Clock::time_point begin = Timeline::Clock::now();
  action();
  device.finishComputing();
  if (timeline)
    timeline->add(instruction, begin);
  if (finiteCheck)
    finiteCheck->check(instruction, describeStep());
}

std::string Executor::describeStep() const {
  return loopTable ? fmt::format("step {} of {}", step + 1, loopTable->rows)
                   : "";
}

/// The user never sees this message, but that of whatever asked for the stop.
void Executor::checkNotStopped() const {
  if (limit.stop.stop_requested())
    fail("rank {} was stopped", rank);
}

void Executor::uploadRows(Table &table, int64_t first, int64_t count,
                          void *target) {
  device.copy(asBytes(target), asBytes(table.getRow(first)),
              StridedCopy(count * table.columns * sizeof(double)));
}

void Executor::failWaiting(const MissingPeer &missing) const {
  auto [index, peer] = missing;
  checkNotStopped();
  const fb::ExchangeT &exchange = *bundle.exchanges[index];
  std::vector<std::string> place;
  place.reserve(exchange.axes.size() + 2);
  for (int64_t axis : exchange.axes)
    place.push_back(fmt::format("axis \"{}\"", bundle.mesh->axis_names[axis]));
  if (loopTable)
    place.push_back(describeStep());
  place.push_back(exchange.location.empty() ? "unknown location"
                                            : exchange.location);
  fail("rank {} waited {:g} s for rank {} in {} #{} ({})", rank,
       limit.timeout.count(), peer, getName(exchange.kind), index,
       fmt::join(place, ", "));
}

} // namespace suffuse::runtime
