//===- Executor.cpp - Runs the program of one rank ------------------------===//

#include "lib/Runtime/Executor.h"

#include "lib/Bundle/Fail.h"
#include "lib/Runtime/Instructions.h"

#include <set>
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

static bool isEmpty(const fb::BufferT &buffer) {
  return countElements(buffer.shape) == 0;
}

/// The columns of a table that a branch tests, on any rank.
static std::vector<int64_t> findBranchColumns(const fb::BundleT &bundle,
                                              int64_t table) {
  std::set<int64_t> columns;
  for (const auto &program : bundle.programs)
    forEachAction<fb::LoopT>(program->call, [&](const fb::LoopT &loop) {
      if (loop.table_index == table)
        forEachAction<fb::IfT>(loop.body, [&](const fb::IfT &branch) {
          columns.insert(branch.column);
        });
    });
  return {columns.begin(), columns.end()};
}

Executor::Executor(const fb::BundleT &bundle, int64_t rank,
                   const HostCode &hostCode, Device &device,
                   Communicator &communicator)
    : bundle(bundle), rank(rank), hostCode(hostCode), device(device),
      communicator(communicator), memory(bundle, rank, device),
      tables(bundle.tables.size()) {
  const fb::ProgramT &program = *bundle.programs[bundle.ranks[rank]->program];
  isResolvingPrepare = true;
  prepareBlock = resolveAll(program.prepare);
  isResolvingPrepare = false;
  callBlock = resolveAll(program.call);
  device.finishMakingCalls();
  resizeTables(std::nullopt);
}

//===----------------------------------------------------------------------===//
// Resolving instructions
//===----------------------------------------------------------------------===//

Executor::Block Executor::resolveAll(const InstructionList &instructions) {
  Block block;
  for (const auto &instruction : instructions) {
    try {
      block.push_back(visitAction(
          *instruction, [&](const auto &action) { return resolve(action); }));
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
          buffers = memory.track(getPointers(launch.buffers))] {
    device.launch(kernel, buffers);
  };
}

Executor::Action Executor::resolve(const fb::MatmulT &matmul) {
  if (isEmpty(*matmul.lhs) || isEmpty(*matmul.rhs))
    return resolveEmptySum(*matmul.result, nullptr);
  return resolveLibraryCall(
      device.makeCall(matmul),
      {matmul.lhs.get(), matmul.rhs.get(), nullptr, matmul.result.get()},
      matmul.rhs_is_prepared);
}

Executor::Action Executor::resolve(const fb::ConvT &conv) {
  if (isEmpty(*conv.input) || isEmpty(*conv.filter) || isEmpty(*conv.result))
    return resolveEmptySum(*conv.result, conv.bias.get());
  return resolveLibraryCall(
      device.makeCall(conv),
      {conv.input.get(), conv.filter.get(), conv.bias.get(), conv.result.get()},
      conv.filter_is_prepared);
}

/// `buffers` are in the order of `LibraryCall::Operands`.
Executor::Action
Executor::resolveLibraryCall(std::unique_ptr<LibraryCall> owned,
                             std::vector<const fb::BufferT *> buffers,
                             bool isPrepared) {
  LibraryCall *call = libraryCalls.emplace_back(std::move(owned)).get();
  std::span<void *> at = memory.track(std::move(buffers));
  // Within the prepare part, the weights may have only just been computed.
  bool packsFirst = isPrepared && isResolvingPrepare;
  if (isPrepared && !packsFirst)
    packBlock.emplace_back([call, at] { call->pack(at[1]); });
  return [call, at, packsFirst] {
    if (packsFirst)
      call->pack(at[1]);
    call->run({at[0], at[1], at[2], at[3]});
  };
}

/// An empty shard can leave a sum with no terms, whose result libraries do not
/// write at all. It is the bias, or zero.
Executor::Action Executor::resolveEmptySum(const fb::BufferT &result,
                                           const fb::BufferT *bias) {
  StridedCopy plan =
      bias
          ? spreadAlongChannels(result)
          : StridedCopy(result.shape, std::vector<int64_t>(result.shape.size()),
                        result.strides, getElementSize(result.dtype));
  return [this, plan, at = memory.track({&result, bias})] {
    device.copy(asBytes(at[0]), at[1] ? asBytes(at[1]) : memory.getZero(),
                plan);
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
    communicator.start(start.exchange,
                       {asBytes(at[0]), getStrides(start.source),
                        asBytes(at[1]), getStrides(start.target)});
  };
}

Executor::Action Executor::resolve(const fb::WaitT &wait) {
  return [this, exchange = wait.exchange] { communicator.wait(exchange); };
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

Executor::Action Executor::resolve(const fb::FirstRowT &first) {
  return [this, &table = tables[first.table_index],
          at = memory.track({first.row.get()})] { uploadRow(table, 0, at[0]); };
}

Executor::Action Executor::resolve(const fb::LoopT &loop) {
  Action body = [this, block = resolveAll(loop.body)] { runBlock(block); };
  std::vector<int64_t> columns = findBranchColumns(bundle, loop.table_index);
  StepKey key{.loop = std::ssize(loopTables),
              .branches = std::vector<bool>(columns.size())};
  loopTables.push_back(loop.table_index);

  return [this, body = std::move(body), columns, key,
          &table = tables[loop.table_index],
          at = memory.track({loop.row.get()})]() mutable {
    loopTable = &table;
    key.addressVersion = memory.getAddressVersion();
    for (step = 0; step < table.rows; ++step) {
      checkNotStopped();
      uploadRow(table, step, at[0]);
      for (size_t i = 0; i < columns.size(); ++i)
        key.branches[i] = table.getRow(step)[columns[i]] != 0;
      device.runStep(key, body);
      stepsDone->fetch_add(1, std::memory_order_relaxed);
    }
    loopTable = nullptr;
  };
}

Executor::Action Executor::resolve(const fb::IfT &branch) {
  Block thenBlock = resolveAll(branch.then_body);
  Block elseBlock = resolveAll(branch.else_body);
  return [this, column = branch.column, thenBlock = std::move(thenBlock),
          elseBlock = std::move(elseBlock)] {
    runBlock(loopTable->getRow(step)[column] != 0 ? thenBlock : elseBlock);
  };
}

//===----------------------------------------------------------------------===//
// Running
//===----------------------------------------------------------------------===//

void Executor::prepare(std::span<const TensorView> weights,
                       std::stop_token stop) {
  setLimit({.stop = std::move(stop)});
  memory.placeWeights(weights);
  runBlock(prepareBlock);
  runBlock(packBlock);
  device.synchronize();
}

double Executor::run(const Call &call, std::stop_token stop) {
  setLimit({call.timeout, std::move(stop)});
  stepsDone = call.stepsDone;
  loopTable = nullptr;
  resizeTables(call.steps);
  memory.placeCall(call.inputs, call.outputs, call.seed);
  double seconds = 0;
  try {
    seconds = device.time([&] { runBlock(callBlock); });
  } catch (const MissingPeer &missing) {
    failWaiting(missing);
  }
  memory.deliverOutputs(call.outputs);
  return seconds;
}

void Executor::setLimit(WaitLimit newLimit) {
  limit = std::move(newLimit);
  communicator.setLimit(limit);
}

int64_t Executor::countSteps(std::optional<int64_t> steps) const {
  int64_t count = 0;
  for (int64_t table : loopTables)
    count += getRowCount(*bundle.tables[table], steps);
  return count;
}

void Executor::resizeTables(std::optional<int64_t> steps) {
  for (size_t i = 0; i < tables.size(); ++i) {
    tables[i].rows = getRowCount(*bundle.tables[i], steps);
    tables[i].columns = bundle.tables[i]->columns;
    tables[i].values.resize(tables[i].rows * tables[i].columns);
  }
}

void Executor::runBlock(const Block &block) const {
  for (const Action &action : block) {
    checkNotStopped();
    action();
  }
}

/// The user never sees this message, but that of whatever asked for the stop.
void Executor::checkNotStopped() const {
  if (limit.stop.stop_requested())
    fail("rank {} was stopped", rank);
}

void Executor::uploadRow(Table &table, int64_t row, void *target) {
  device.copy(asBytes(target), asBytes(table.getRow(row)),
              StridedCopy(table.columns * sizeof(double)));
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
    place.push_back(fmt::format("step {} of {}", step + 1, loopTable->rows));
  place.push_back(exchange.location.empty() ? "unknown location"
                                            : exchange.location);
  fail("rank {} waited {:g} s for rank {} in {} #{} ({})", rank,
       limit.timeout.count(), peer, exchange.kind, index,
       fmt::join(place, ", "));
}

} // namespace suffuse::runtime
