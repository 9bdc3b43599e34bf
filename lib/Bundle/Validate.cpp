//===- Validate.cpp - Holds a bundle to what its schema promises ----------===//

#include "lib/Bundle/Format.h"
#include "lib/Bundle/LibraryCalls.h"
#include "lib/Bundle/Require.h"

#include "lib/Bundle/Processor.h"
#include "lib/Bundle/Schema.h"
#include "lib/Support/Fail.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

namespace suffuse {

constexpr int64_t maxTableColumns = 1 << 16;
/// The limits of a CUDA launch.
constexpr int64_t maxBlocks = INT32_MAX, maxThreadsPerBlock = 1024;

static bool isForCuda(const fb::BundleT &bundle) {
  return bundle.target == "cuda";
}

template <typename T>
static const T &lookUp(const std::vector<T> &list, int64_t index,
                       std::string_view what) {
  if (index < 0 || index >= std::ssize(list))
    fail("there is no {} {}", what, index);
  return list[index];
}

template <typename T>
static const T &getPresent(const std::unique_ptr<T> &field,
                           std::string_view what) {
  if (!field)
    fail("{} is missing", what);
  return *field;
}

/// Whether `values` are distinct and all in [0, limit).
static bool areDistinctIndices(std::vector<int64_t> values, int64_t limit) {
  std::ranges::sort(values);
  return values.empty() || (values.front() >= 0 && values.back() < limit &&
                            std::ranges::adjacent_find(values) == values.end());
}

static void checkTensorType(fb::DType dtype, std::span<const int64_t> shape) {
  require(dtype <= fb::DType::MAX, "an element type is unknown");
  if (std::ssize(shape) > maxDimensions)
    fail("a tensor has more than {} dimensions", maxDimensions);
  int64_t count = 1;
  for (int64_t extent : shape)
    count = multiplySizes(count, extent == 0 ? 1 : extent);
}

static Mesh readMesh(const fb::MeshT &mesh) {
  require(mesh.axis_names.size() == mesh.axis_sizes.size(),
          "the mesh needs one name for each axis");
  int64_t count = 1;
  for (int64_t size : mesh.axis_sizes)
    count = multiplySizes(count, size);
  require(count > 0 && std::ssize(mesh.ranks) == count &&
              areDistinctIndices(mesh.ranks, count),
          "the mesh does not hold each rank once");
  return fromSchema(mesh);
}

static Sharding readSharding(const std::unique_ptr<fb::ShardingT> &stored,
                             fb::DType dtype, const Mesh &mesh) {
  Sharding sharding = fromSchema(getPresent(stored, "a sharding"));
  checkTensorType(dtype, sharding.shape);
  require(sharding.dims.size() == sharding.shape.size(),
          "a sharding needs one partition for each dimension");
  std::vector<int64_t> axes = sharding.rootAxes;
  for (const Partition &partition : sharding.dims)
    axes.insert(axes.end(), partition.axes.begin(), partition.axes.end());
  require(areDistinctIndices(axes, std::ssize(mesh.getSizes())),
          "a sharding names an unknown axis, or one axis twice");
  require(sharding.rootPosition >= 0 &&
              sharding.rootPosition < mesh.getSize(sharding.rootAxes),
          "a sharding's root lies outside the mesh");

  for (size_t dim = 0; dim < sharding.dims.size(); ++dim) {
    const Partition &partition = sharding.dims[dim];
    require(std::ssize(partition.shards) == mesh.getSize(partition.axes),
            "a partition needs one shard for each position");
    for (const Shard &shard : partition.shards) {
      int64_t previousEnd = 0;
      for (auto [begin, end] : shard) {
        require(previousEnd <= begin && begin < end &&
                    end <= sharding.shape[dim],
                "a shard's intervals are out of order or out of bounds");
        previousEnd = end;
      }
    }
  }
  return sharding;
}

namespace {
struct ExchangeEnds {
  Sharding from, to;
};

/// Checks the program of one rank against the sizes of that rank's memory.
class ProgramValidator {
public:
  ProgramValidator(const fb::BundleT &bundle, const Mesh &mesh,
                   const std::vector<ExchangeEnds> &exchanges, int64_t rank)
      : bundle(bundle), mesh(mesh), exchanges(exchanges), rank(rank),
        program(
            *lookUp(bundle.programs, bundle.ranks[rank]->program, "program")) {}

  void run() {
    require(isSize(program.arena_bytes), "the arena's size is out of range");
    require(std::ranges::all_of(program.prepared_bytes, isSize),
            "a prepared value's size is out of range");
    for (int64_t index : program.gapped_inputs)
      lookUp(bundle.inputs, index, "input");
    for (int64_t index : program.gapped_outputs)
      lookUp(bundle.outputs, index, "output");
    try {
      isPreparing = true;
      checkAll(program.prepare);
      isPreparing = false;
      checkAll(program.call);
    } catch (const Error &error) {
      fail("{} (rank {}{}{})", error.what(), rank, location.empty() ? "" : ", ",
           location);
    }
    require(started.empty(), "an exchange is started and never waited for");
  }

private:
  using Operand = std::unique_ptr<fb::BufferT>;

  void checkAll(const InstructionList &instructions) {
    for (const auto &instruction : instructions) {
      location = instruction->location;
      visitAction(*instruction, [&](const auto &action) { check(action); });
    }
  }

  int64_t getSpaceBytes(const fb::BufferT &buffer) const {
    auto getPortBytes = [&](const auto &ports, std::string_view what) {
      return getLocalBytes(*lookUp(ports, buffer.index, what), mesh, rank);
    };
    switch (buffer.space) {
    case fb::Space::Arena:
      return program.arena_bytes;
    case fb::Space::Prepared:
      require(buffer.index >= 0 &&
                  buffer.index < std::ssize(program.prepared_bytes),
              "a buffer lies in a prepared value that does not exist");
      return program.prepared_bytes[buffer.index];
    case fb::Space::Weight:
      return getPortBytes(bundle.weights, "weight");
    case fb::Space::Constant:
      return std::ssize(
          lookUp(bundle.constants, buffer.index, "constant")->bytes);
    case fb::Space::RankData:
      return bundle.ranks[rank]->data.size() * sizeof(int64_t);
    case fb::Space::Input:
      requireInCall("an input");
      return getPortBytes(bundle.inputs, "input");
    case fb::Space::Output:
      requireInCall("an output");
      return getPortBytes(bundle.outputs, "output");
    case fb::Space::Saved:
      requireInCall("a saved value");
      return getPortBytes(bundle.saved, "saved value");
    case fb::Space::State:
      requireInCall("a state");
      return getPortBytes(bundle.state, "state");
    case fb::Space::Seed:
      requireInCall("the seed");
      return sizeof(int64_t);
    }
    fail("a buffer lies in an unknown space");
  }

  void requireInCall(std::string_view what) const {
    if (isPreparing)
      fail("the prepare part uses {}", what);
  }

  const fb::BufferT &checkRead(const Operand &operand) const {
    const fb::BufferT &buffer = getPresent(operand, "an operand");
    checkTensorType(buffer.dtype, buffer.shape);
    require(buffer.strides.size() == buffer.shape.size(),
            "a buffer needs one stride for each dimension");
    for (size_t dim = 0; dim < buffer.shape.size(); ++dim)
      multiplySizes(buffer.shape[dim], buffer.strides[dim]);
    require(isSize(buffer.offset) &&
                buffer.offset % getElementSize(buffer.dtype) == 0,
            "a buffer's offset is out of range or misaligned");
    int64_t size = getSpanBytes(buffer), available = getSpaceBytes(buffer);
    if (size > 0 && buffer.offset + size > available)
      fail("a buffer of {} bytes at offset {} exceeds the {} bytes of its {} "
           "space",
           size, buffer.offset, available, fb::EnumNameSpace(buffer.space));
    return buffer;
  }

  const fb::BufferT &checkWritten(const Operand &operand) const {
    const fb::BufferT &buffer = checkRead(operand);
    require(buffer.space == fb::Space::Arena ||
                buffer.space == fb::Space::Output ||
                buffer.space == fb::Space::State ||
                (bundle.backward && buffer.space == fb::Space::Saved) ||
                (isPreparing && buffer.space == fb::Space::Prepared),
            "a read-only buffer is written");
    return buffer;
  }

  void check(const fb::LaunchT &launch) const {
    lookUp(bundle.kernels, launch.kernel, "kernel");
    if (launch.gapped_kernel)
      lookUp(bundle.kernels, *launch.gapped_kernel, "kernel");
    for (const Operand &buffer : launch.buffers)
      checkRead(buffer);
  }

  void check(const fb::LibraryCallT &call) const {
    for (const Operand &input : call.inputs)
      checkRead(input);
    for (const Operand &output : call.outputs)
      checkWritten(output);
    if (call.fallback)
      lookUp(bundle.kernels, *call.fallback, "kernel");
    checkLibraryCall(call, isForCuda(bundle));
  }

  void check(const fb::CopyT &copy) const {
    const fb::BufferT &source = checkRead(copy.source),
                      &target = checkWritten(copy.target);
    require(source.dtype == target.dtype && source.shape == target.shape,
            "a copy's buffers differ in type or shape");
  }

  void check(const fb::StartT &start) {
    requireInCall("an exchange");
    const auto &[from, to] = lookUp(exchanges, start.exchange, "exchange");
    auto checkHolds = [&](const fb::BufferT &buffer, const Sharding &sharding) {
      require(!sharding.isHeldBy(mesh, rank) ||
                  (buffer.dtype == bundle.exchanges[start.exchange]->dtype &&
                   buffer.shape == sharding.getLocalShape(mesh, rank)),
              "an exchange's buffer is not this rank's part of the tensor");
    };
    if (start.source || from.isHeldBy(mesh, rank))
      checkHolds(checkRead(start.source), from);
    if (start.target || to.isHeldBy(mesh, rank))
      checkHolds(checkWritten(start.target), to);
    require(started.insert(start.exchange).second,
            "an exchange is started while it is under way");
  }

  bool isSend(int64_t exchange) const {
    return exchange >= 0 && exchange < std::ssize(exchanges) &&
           bundle.exchanges[exchange]->kind == fb::ExchangeKind::Send;
  }

  /// Only sends may be under way on one path and not on another.
  void join(const std::set<int64_t> &other, std::string_view problem) {
    std::vector<int64_t> differences;
    std::ranges::set_symmetric_difference(started, other,
                                          std::back_inserter(differences));
    for (int64_t exchange : differences) {
      require(isSend(exchange), problem);
      started.insert(exchange);
    }
  }

  void check(const fb::WaitT &wait) {
    if (isSend(wait.exchange)) {
      started.erase(wait.exchange);
      return;
    }
    require(!startedBeforeLoop.contains(wait.exchange),
            "an exchange crosses the edge of a loop");
    require(started.erase(wait.exchange) == 1,
            "an exchange is waited for without being started");
  }

  const fb::StepTableT &checkTableUse(int64_t index) const {
    const fb::StepTableT &table = *lookUp(bundle.tables, index, "table");
    if (table.resizable)
      requireInCall("a table that depends on the number of steps");
    return table;
  }

  static bool hasNoGaps(const fb::BufferT &buffer) {
    return getSpanBytes(buffer) ==
           countElements(buffer.shape) * getElementSize(buffer.dtype);
  }

  void checkRows(const Operand &operand, const fb::StepTableT &table) const {
    const fb::BufferT &rows = checkWritten(operand);
    require(rows.dtype == fb::DType::F64 && hasNoGaps(rows) &&
                countElements(rows.shape) > 0 && !rows.shape.empty() &&
                rows.shape.back() == table.columns,
            "a row's buffer does not match its table");
  }

  bool hasColumn(int64_t column) const {
    return column >= 0 && column < loopTable->columns;
  }

  void check(const fb::FillTableT &fill) const {
    checkTableUse(fill.table_index);
    for (const Operand &input : fill.inputs)
      checkRead(input);
  }

  void check(const fb::FirstRowsT &first) const {
    checkRows(first.rows, checkTableUse(first.table_index));
  }

  void check(const fb::LoopT &loop) {
    requireInCall("a loop");
    const fb::StepTableT *outer =
        std::exchange(loopTable, &checkTableUse(loop.table_index));
    checkRows(loop.row, *loopTable);
    std::set<int64_t> startedBeforeOuter =
        std::exchange(startedBeforeLoop, started);
    checkAll(loop.body);
    // The second step begins with the sends that the first has left.
    if (started != startedBeforeLoop) {
      join(startedBeforeLoop, "an exchange crosses the edge of a loop");
      checkAll(loop.body);
    }
    startedBeforeLoop = std::move(startedBeforeOuter);
    loopTable = outer;
  }

  void check(const fb::PutRowsT &put) const {
    const fb::BufferT &piece = checkRead(put.piece),
                      &whole = checkWritten(put.whole);
    require(loopTable && hasColumn(put.column) && put.run > 0 &&
                isSize(put.run),
            "rows are put outside a loop, or their place is out of range");
    require(piece.dtype == whole.dtype && hasNoGaps(piece) &&
                hasNoGaps(whole) && !piece.shape.empty() &&
                !whole.shape.empty() && countElements(whole.shape) > 0 &&
                std::ranges::equal(std::span(piece.shape).subspan(1),
                                   std::span(whole.shape).subspan(1)),
            "the rows that are put do not fit their target");
  }

  void check(const fb::CheckT &assertion) const {
    const fb::BufferT &holds = checkRead(assertion.holds);
    require(holds.dtype == fb::DType::Bool && hasNoGaps(holds),
            "a check's condition is not a dense tensor of bools");
    for (const Operand &operand : assertion.shown) {
      const fb::BufferT &shown = checkRead(operand);
      require(shown.dtype == fb::DType::F64 && hasNoGaps(shown) &&
                  shown.shape == holds.shape,
              "a check's values do not match its condition");
    }
  }

  void check(const fb::PreviewT &preview) const {
    requireInCall("a preview");
    const fb::BufferT &value = checkRead(preview.value);
    require(hasNoGaps(value) && !isQuantized(value.dtype),
            "a preview is not a dense tensor");
  }

  void check(const fb::IfT &branch) {
    if (branch.predicate) {
      requireInCall("a branch");
      const fb::BufferT &predicate = checkRead(branch.predicate);
      require(predicate.dtype == fb::DType::Bool && predicate.shape.empty(),
              "a branch's predicate is not one bool");
    } else {
      require(loopTable != nullptr, "a branch stands outside a loop");
      require(hasColumn(branch.column) && branch.else_steps >= 0,
              "a branch's column or step count is out of range");
    }
    std::set<int64_t> other = started;
    checkAll(branch.then_body);
    std::swap(started, other);
    checkAll(branch.else_body);
    join(other, "branches leave different exchanges under way");
  }

  const fb::BundleT &bundle;
  const Mesh &mesh;
  const std::vector<ExchangeEnds> &exchanges;
  int64_t rank;
  const fb::ProgramT &program;

  bool isPreparing = false;
  const fb::StepTableT *loopTable = nullptr;
  std::set<int64_t> started, startedBeforeLoop;
  std::string_view location;
};
} // namespace

static void checkPorts(const fb::BundleT &bundle, const Mesh &mesh) {
  for (const auto *ports :
       {&bundle.inputs, &bundle.weights, &bundle.saved, &bundle.state})
    for (const auto &port : *ports)
      readSharding(port->sharding, port->dtype, mesh);
  for (const auto *ports : {&bundle.inputs, &bundle.outputs})
    for (const auto &port : *ports)
      require(!isQuantized(port->dtype), "an input or an output has 8 bits");
  for (const auto &port : bundle.inputs)
    require(port->default_value.empty() ||
                std::ssize(port->default_value) ==
                    countElements(port->sharding->shape) *
                        getElementSize(port->dtype),
            "an input's default does not have its size");
  for (const auto &port : bundle.outputs) {
    Sharding sharding = readSharding(port->sharding, port->dtype, mesh);
    require(covers(sharding, Sharding::replicated(sharding.shape)),
            "no rank holds some part of an output");
  }
}

static ExchangeEnds readExchange(const fb::ExchangeT &exchange,
                                 const Mesh &mesh) {
  ExchangeEnds ends{readSharding(exchange.from, exchange.dtype, mesh),
                    readSharding(exchange.to, exchange.dtype, mesh)};
  require(exchange.kind <= fb::ExchangeKind::MAX,
          "an exchange is of an unknown kind");
  require(ends.from.shape == ends.to.shape && covers(ends.from, ends.to),
          "an exchange wants elements that no rank holds");
  require(areDistinctIndices(exchange.wire_order, std::ssize(ends.to.shape)) &&
              areDistinctIndices(exchange.axes, std::ssize(mesh.getSizes())),
          "an exchange names an unknown dimension or axis");
  if (exchange.kind == fb::ExchangeKind::LocalSlice)
    require(isLocal(mesh, ends.from, ends.to),
            "a local slice needs elements from another rank");
  return ends;
}

static void checkCudaFields(const fb::BundleT &bundle) {
  for (const auto &kernel : bundle.kernels)
    require(kernel->tasks <= maxBlocks && kernel->threads >= 1 &&
                kernel->threads <= maxThreadsPerBlock &&
                kernel->shared_bytes >= 0 && kernel->shared_bytes <= INT32_MAX,
            "a kernel's blocks, threads or shared memory are out of range");
  for (const auto &exchange : bundle.exchanges)
    require(exchange->wire_order.size() == exchange->to->shape.size(),
            "an exchange's wire order leaves out a dimension");
}

/// One of each set of ranks that have the same program, and parts of the same
/// shapes. Assumes that the shardings are valid.
static std::vector<int64_t> findDistinctRanks(const fb::BundleT &bundle,
                                              const Mesh &mesh) {
  // Some axes, and how much each position along them holds.
  std::set<std::pair<std::vector<int64_t>, std::vector<int64_t>>> splits;
  auto add = [&](const fb::ShardingT &stored) {
    Sharding sharding = fromSchema(stored);
    Partition root{sharding.rootAxes,
                   chunk(1, mesh.getSize(sharding.rootAxes))};
    std::swap(root.shards.front(), root.shards[sharding.rootPosition]);
    sharding.dims.push_back(std::move(root));
    for (const Partition &partition : sharding.dims) {
      std::vector<int64_t> sizes(partition.shards.size());
      std::ranges::transform(partition.shards, sizes.begin(), sizeOf);
      splits.emplace(partition.axes, sizes);
    }
  };
  for (const auto *ports : {&bundle.inputs, &bundle.outputs, &bundle.weights,
                            &bundle.saved, &bundle.state})
    for (const auto &port : *ports)
      add(*port->sharding);
  for (const auto &exchange : bundle.exchanges) {
    add(*exchange->from);
    add(*exchange->to);
  }

  std::set<std::vector<int64_t>> seen;
  std::vector<int64_t> ranks;
  for (int64_t rank = 0; rank < mesh.getRankCount(); ++rank) {
    std::vector<int64_t> traits = {bundle.ranks[rank]->program,
                                   std::ssize(bundle.ranks[rank]->data)};
    for (const auto &[axes, sizes] : splits)
      traits.push_back(sizes[mesh.getPosition(rank, axes)]);
    if (seen.insert(traits).second)
      ranks.push_back(rank);
  }
  return ranks;
}

static void checkPass(const fb::BundleT &bundle) {
  Mesh mesh = readMesh(getPresent(bundle.mesh, "the mesh"));
  require(std::ssize(bundle.ranks) == mesh.getRankCount(),
          "the number of ranks differs from the mesh's");
  checkPorts(bundle, mesh);
  for (const auto &kernel : bundle.kernels) {
    require(isSize(kernel->tasks), "a kernel's task count is out of range");
    require(kernel->dtype <= fb::DType::MAX &&
                kernel->product.value_or(fb::CallKind::MAX) <=
                    fb::CallKind::MAX,
            "a kernel's product is of an unknown kind or type");
  }
  for (const auto &table : bundle.tables)
    require(table->columns >= 0 && table->columns <= maxTableColumns &&
                table->steps >= 1 && table->steps <= maxSteps &&
                table->rows_per_step >= 1 && table->rows_per_step <= maxSteps &&
                table->extra_rows >= -maxSteps && table->extra_rows <= maxSteps,
            "a table's size is out of range");

  std::vector<ExchangeEnds> exchanges;
  exchanges.reserve(bundle.exchanges.size());
  for (const auto &exchange : bundle.exchanges)
    exchanges.push_back(readExchange(*exchange, mesh));
  if (isForCuda(bundle))
    checkCudaFields(bundle);
  for (int64_t rank : findDistinctRanks(bundle, mesh))
    ProgramValidator(bundle, mesh, exchanges, rank).run();
}

static void checkPassesAgree(const fb::BundleT &forward,
                             const fb::BundleT &backward) {
  auto areAlike = [](const auto &a, const auto &b) {
    return a->dtype == b->dtype &&
           fromSchema(*a->sharding) == fromSchema(*b->sharding);
  };
  require(!backward.backward && backward.target == forward.target &&
              backward.mesh->ranks == forward.mesh->ranks &&
              backward.mesh->axis_sizes == forward.mesh->axis_sizes &&
              std::ranges::equal(forward.saved, backward.saved, areAlike),
          "the backward pass does not match the forward pass");
}

void validateBundle(const fb::BundleT &bundle) try {
  checkPass(bundle);
  if (isForCuda(bundle)) {
    parseGpuArchitecture(bundle.device_architecture);
    require(bundle.kernels.empty() || !bundle.ptx.empty(),
            "there are kernels, but no PTX");
  }
  require(bundle.backward || bundle.saved.empty(),
          "values are saved for no backward pass");
  if (bundle.backward) {
    require(bundle.state.empty() && bundle.backward->state.empty(),
            "there is state, and a backward pass");
    checkPass(*bundle.backward);
    checkPassesAgree(bundle, *bundle.backward);
  }
} catch (const Error &error) {
  fail("the bundle is malformed: {}", error.what());
}

} // namespace suffuse
