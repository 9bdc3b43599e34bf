//===- TestSupport.cpp - Bundles, files and shardings for tests -----------===//

#include "test/unit/Runtime/TestSupport.h"

#include "lib/Bundle/Format.h"
#include "lib/Bundle/Processor.h"
#include "lib/Support/Fail.h"
#include "lib/Support/Files.h"
#include "test/Paths.h"

#include <numeric>

namespace suffuse::runtime {

testing::AssertionResult failsWith(const std::function<void()> &action,
                                   std::string_view part) {
  try {
    action();
  } catch (const Error &error) {
    if (std::string_view(error.what()).find(part) != std::string_view::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the message was: " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

Floats countUp(int64_t count) {
  Floats values(count);
  std::iota(values.begin(), values.end(), 0.0F);
  return values;
}

int64_t draw(std::mt19937 &random, int64_t low, int64_t high) {
  return low + random() % (high - low + 1);
}

void forEachIndex(const Shape &shape,
                  const std::function<void(const Shape &)> &body) {
  Shape index(shape.size());
  for (int64_t left = countElements(shape); left > 0; --left) {
    body(index);
    for (int64_t dim = std::ssize(shape) - 1; dim >= 0; --dim) {
      index[dim] = (index[dim] + 1) % shape[dim];
      if (index[dim] != 0)
        break;
    }
  }
}

int64_t getOffset(const Shape &index, const Shape &strides) {
  return std::transform_reduce(index.begin(), index.end(), strides.begin(),
                               int64_t{0});
}

Shape getStrides(const Shape &shape, const Shape &order) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0; stride *= shape[order[i]])
    strides[order[i]] = stride;
  return strides;
}

Mesh drawMesh(std::mt19937 &random) {
  int64_t columns = draw(random, 2, 3);
  Shape ranks(2 * columns);
  std::iota(ranks.begin(), ranks.end(), 0);
  std::ranges::shuffle(ranks, random);
  return {{"h", "w"}, {2, columns}, ranks};
}

static std::vector<Shard> drawShards(std::mt19937 &random, int64_t extent,
                                     int64_t count) {
  if (draw(random, 0, 2) == 0)
    return chunk(extent, count);
  std::vector<Shard> shards(count);
  for (int64_t index = 0; index < extent; ++index) {
    int64_t owner = draw(random, 0, count - 1);
    for (int64_t position = 0; position < count; ++position) {
      if (position != owner && draw(random, 0, 3) != 0)
        continue;
      extend(shards[position], {index, index + 1});
    }
  }
  return shards;
}

Sharding drawSharding(std::mt19937 &random, const Mesh &mesh,
                      const Shape &shape) {
  Sharding sharding = Sharding::replicated(shape);
  int64_t first = draw(random, 0, 1);
  for (int64_t axis : {first, 1 - first}) {
    int64_t use = draw(random, -2, std::ssize(shape) - 1);
    if (use >= 0)
      sharding.dims[use].axes.push_back(axis);
    else if (use == -1)
      sharding.rootAxes.push_back(axis);
  }
  for (size_t dim = 0; dim < shape.size(); ++dim)
    sharding.dims[dim].shards =
        drawShards(random, shape[dim], mesh.getSize(sharding.dims[dim].axes));
  return sharding;
}

Sharding splitRows(const Mesh &mesh, const Shape &shape) {
  Sharding sharding = Sharding::replicated(shape);
  sharding.dims[0] = {{0}, chunk(shape[0], mesh.getSizes()[0])};
  return sharding;
}

TempFolder::TempFolder() {
  std::string pattern = testing::TempDir() + "suffuse test é XXXXXX";
  if (!mkdtemp(pattern.data()))
    fail("cannot make a folder like '{}'", pattern);
  path = pattern;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

std::string TempFolder::write(std::string_view name, const Bytes &bytes) const {
  FileTransaction transaction;
  transaction.add(path / name, bytes);
  transaction.commit();
  return path / name;
}

Bytes TempFolder::read(std::string_view name) const {
  return InputFile(path / name).readFirst();
}

std::vector<std::string> TempFolder::list() const {
  std::vector<std::string> names;
  for (const auto &entry : std::filesystem::directory_iterator(path))
    names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

Bytes makeSafetensors(std::string_view header, const Bytes &data) {
  Bytes file = copyAs<uint8_t>(Shape{std::ssize(header)});
  file.insert(file.end(), header.begin(), header.end());
  file.insert(file.end(), data.begin(), data.end());
  return file;
}

BufferPtr makeBuffer(fb::Space space, int64_t index, const Shape &shape,
                     const Shape &order) {
  auto buffer = std::make_unique<fb::BufferT>();
  buffer->space = space;
  buffer->index = index;
  buffer->shape = shape;
  buffer->strides =
      order.empty() ? getRowMajorStrides(shape) : getStrides(shape, order);
  return buffer;
}

BufferPtr makeArenaBuffer(int64_t offset, const Shape &shape,
                          const Shape &order) {
  BufferPtr buffer = makeBuffer(fb::Space::Arena, 0, shape, order);
  buffer->offset = offset;
  return buffer;
}

fb::LibraryCallT makeConv(BufferPtr input, BufferPtr filter, BufferPtr bias,
                          BufferPtr result, const ConvWindow &window,
                          bool isFilterPrepared) {
  fb::LibraryCallT call =
      makeProduct(fb::CallKind::Conv, std::move(input), std::move(filter),
                  std::move(bias), std::move(result), isFilterPrepared);
  addParameter(call, "strides", window.strides);
  addParameter(call, "dilations", window.dilations);
  addParameter(call, "pad_low", window.padLow);
  addParameter(call, "pad_high", window.padHigh);
  return call;
}

void appendCopy(InstructionList &list, BufferPtr source, BufferPtr target) {
  fb::CopyT copy;
  copy.source = std::move(source);
  copy.target = std::move(target);
  append(list, std::move(copy));
}

void appendExchange(InstructionList &list, int64_t exchange, BufferPtr source,
                    BufferPtr target) {
  fb::StartT start;
  start.exchange = exchange;
  start.source = std::move(source);
  start.target = std::move(target);
  append(list, std::move(start));
  append(list, fb::WaitT{.exchange = exchange});
}

bool isTestingCuda() {
  const char *target = std::getenv("SUFFUSE_TEST_TARGET");
  return target && target == std::string_view("cuda");
}

TestBundle::TestBundle(const Mesh &rankMesh) {
  target = isTestingCuda() ? "cuda" : "cpu";
  device_architecture = "sm_80";
  std::vector<uint8_t> text = InputFile(paths::ptxKernels).readFirst();
  ptx.assign(text.begin(), text.end());
  host_architecture = getHostArchitecture();
  loadCode(paths::doublingKernels);
  mesh = toSchema(rankMesh);
  for (int64_t rank = 0; rank < rankMesh.getRankCount(); ++rank) {
    programs.emplace_back(std::make_unique<fb::ProgramT>())->arena_bytes = 4096;
    ranks.emplace_back(std::make_unique<fb::RankT>())->program = rank;
  }
}

void TestBundle::addPort(std::vector<std::unique_ptr<fb::PortT>> &ports,
                         std::string name, const Sharding &sharding) {
  fb::PortT &port = *ports.emplace_back(std::make_unique<fb::PortT>());
  port.name = std::move(name);
  port.sharding = toSchema(sharding);
}

void TestBundle::addExchange(fb::ExchangeKind kind, const Sharding &from,
                             const Sharding &to) {
  auto &exchange = *exchanges.emplace_back(std::make_unique<fb::ExchangeT>());
  exchange.kind = kind;
  exchange.from = toSchema(from);
  exchange.to = toSchema(to);
  // From minor to major, so that row-major pieces need packing.
  exchange.wire_order.resize(from.shape.size());
  std::iota(exchange.wire_order.rbegin(), exchange.wire_order.rend(), 0);
  exchange.axes = {0};
  exchange.location = "unet.mlir:41:8";
  exchange.reason = "a test";
}

void TestBundle::appendLaunch(InstructionList &list, std::string symbol,
                              int64_t tasks, BufferPtr first,
                              BufferPtr second) {
  fb::LaunchT launch;
  launch.kernel = std::ssize(kernels);
  launch.buffers.push_back(std::move(first));
  if (second)
    launch.buffers.push_back(std::move(second));
  append(list, std::move(launch));
  kernels.push_back(std::make_unique<fb::KernelT>(
      fb::KernelT{.symbol = std::move(symbol), .tasks = tasks, .threads = 1}));
}

void TestBundle::loadCode(const char *path) {
  host_code = InputFile(path).readFirst();
}

Program TestBundle::load(int64_t threads) const {
#ifdef __SANITIZE_THREAD__
  // It cannot see how libgomp's threads meet.
  threads = std::min<int64_t>(threads, 1);
#endif
  return Program::fromBytes(encodeBundle(*this), {threads});
}

TestBundle makeLoopBundle() {
  Mesh mesh({"h"}, {2});
  TestBundle bundle(mesh);
  Sharding split = splitRows(mesh, {6});
  TestBundle::addPort(bundle.inputs, "x", split);
  TestBundle::addPort(bundle.outputs, "y", split);
  // One before the loop, and one in it.
  for (int i = 0; i < 2; ++i)
    bundle.addExchange(fb::ExchangeKind::AllGather, split,
                       Sharding::replicated(split.shape));
  bundle.tables.push_back(std::make_unique<fb::StepTableT>(fb::StepTableT{
      .symbol = "fillRamp", .columns = 2, .steps = 3, .resizable = true}));

  auto x = [] { return makeBuffer(fb::Space::Input, 0, {3}); };
  auto y = [] { return makeBuffer(fb::Space::Output, 0, {3}); };
  auto gathered = [] { return makeArenaBuffer(64, {6}); };
  auto row = [] {
    BufferPtr buffer = makeArenaBuffer(0, {2});
    buffer->dtype = fb::DType::F64;
    return buffer;
  };
  for (const auto &program : bundle.programs) {
    bundle.appendLaunch(program->call, "scale", 3, x(), y());
    appendExchange(program->call, 0, x(), gathered());
    fb::FillTableT fill;
    fill.inputs.push_back(gathered());
    append(program->call, std::move(fill));

    fb::IfT branch;
    branch.column = 1;
    branch.else_steps = 1;
    bundle.appendLaunch(branch.then_body, "addRow", 3, row(), y());
    fb::LoopT loop;
    loop.row = row();
    appendExchange(loop.body, 1, x(), gathered());
    append(loop.body, std::move(branch));
    append(program->call, std::move(loop));
  }
  return bundle;
}

TestBundle makeWeightedBundle() {
  using enum fb::Space;
  Mesh mesh({"h"}, {2});
  Sharding w = Sharding::replicated(Shape{2, 4});
  w.dims[1] = {{0}, chunk(4, 2)};
  TestBundle bundle(mesh);
  TestBundle::addPort(bundle.inputs, "x", Sharding::replicated(Shape{2}));
  TestBundle::addPort(bundle.weights, "w", w);
  TestBundle::addPort(bundle.outputs, "y", splitRows(mesh, {4}));
  for (const auto &program : bundle.programs) {
    bundle.appendLaunch(program->prepare, "scale", 4,
                        makeBuffer(Weight, 0, {4}), makeArenaBuffer(0, {4}));
    append(program->call,
           makeProduct(fb::CallKind::Matmul, makeBuffer(Input, 0, {1, 1, 2}),
                       makeArenaBuffer(0, {1, 2, 2}), nullptr,
                       makeBuffer(Output, 0, {1, 1, 2}), true));
  }
  return bundle;
}

Bytes makeCheckpoint(std::string_view dtype, std::string_view shape,
                     const Bytes &data) {
  return makeSafetensors(
      fmt::format(
          R"({{"w": {{"dtype": "{}", "shape": {}, "data_offsets": [0, {}]}}}})",
          dtype, shape, data.size()),
      data);
}

Floats runOnce(Program &program, const std::vector<Floats> &inputs,
               const CallOptions &options, CallCounters *counters) {
  std::vector<InputTensor> views;
  views.reserve(inputs.size());
  for (const Floats &input : inputs)
    views.emplace_back(std::as_bytes(std::span(input)));
  Floats output(countElements(program.getOutputs().front().shape), NAN);
  CallCounters counted =
      program.run(views, {std::as_writable_bytes(std::span(output))}, options);
  if (counters)
    *counters = counted;
  return output;
}

TestBundle declareTwoGathers(int64_t half) {
  Mesh mesh({"h"}, {2});
  Sharding split = splitRows(mesh, {2 * half});
  Sharding whole = Sharding::replicated(split.shape);
  TestBundle bundle(mesh);
  TestBundle::addPort(bundle.inputs, "x", split);
  TestBundle::addPort(bundle.outputs, "y", whole);
  for (int i = 0; i < 2; ++i)
    bundle.addExchange(fb::ExchangeKind::AllGather, split, whole);
  return bundle;
}

} // namespace suffuse::runtime
