//===- TestSupport.h - Bundles, files and shardings for tests -------------===//

#ifndef SUFFUSE_TEST_UNIT_RUNTIME_TESTSUPPORT_H
#define SUFFUSE_TEST_UNIT_RUNTIME_TESTSUPPORT_H

#include "lib/Bundle/LibraryCalls.h"
#include "suffuse/Runtime.h"

#include <gtest/gtest.h>

#include <random>

namespace suffuse::runtime {

using Shape = std::vector<int64_t>;
using Bytes = std::vector<uint8_t>;
using Floats = std::vector<float>;
using BufferPtr = std::unique_ptr<fb::BufferT>;

/// Whether `action` throws an Error with `part` in its message.
testing::AssertionResult failsWith(const std::function<void()> &action,
                                   std::string_view part);
#define EXPECT_FAILS(statement, part)                                          \
  EXPECT_TRUE(failsWith([&] { statement; }, part))

template <typename To, typename Range>
std::vector<To> copyAs(const Range &range) {
  auto bytes = std::as_bytes(std::span(range));
  std::vector<To> copy(bytes.size() / sizeof(To));
  std::ranges::copy(bytes, std::as_writable_bytes(std::span(copy)).begin());
  return copy;
}

/// 0, 1, 2, ...
Floats countUp(int64_t count);
/// From `low` to `high`, both included.
int64_t draw(std::mt19937 &random, int64_t low, int64_t high);
void forEachIndex(const Shape &shape,
                  const std::function<void(const Shape &)> &body);
int64_t getOffset(const Shape &index, const Shape &strides);
/// `order` lists the dimensions from major to minor.
Shape getStrides(const Shape &shape, const Shape &order);

/// A 2x2 or 2x3 mesh with its ranks shuffled.
Mesh drawMesh(std::mt19937 &random);
/// Its shards may overlap, be empty or have several intervals, and it may have
/// root axes. Every element has a holder.
Sharding drawSharding(std::mt19937 &random, const Mesh &mesh,
                      const Shape &shape);
/// Split along the mesh's first axis, as `torch.chunk` does.
Sharding splitRows(const Mesh &mesh, const Shape &shape);

/// A folder that is removed at the end of the test.
class TempFolder {
public:
  TempFolder();
  ~TempFolder();
  std::string operator/(std::string_view name) const { return path / name; }
  std::string write(std::string_view name, const Bytes &bytes) const;
  Bytes read(std::string_view name) const;
  std::vector<std::string> list() const;

private:
  std::filesystem::path path;
};

Bytes makeSafetensors(std::string_view header, const Bytes &data);

/// An f32 buffer, row-major unless `order` is given.
BufferPtr makeBuffer(fb::Space space, int64_t index, const Shape &shape,
                     const Shape &order = {});
BufferPtr makeArenaBuffer(int64_t offset, const Shape &shape,
                          const Shape &order = {});

struct ConvWindow {
  Shape strides, dilations, padLow, padHigh;
};

template <typename Action>
void append(InstructionList &list, Action action) {
  list.push_back(std::make_unique<fb::InstructionT>());
  list.back()->action.Set(std::move(action));
}
fb::LibraryCallT makeConv(BufferPtr input, BufferPtr filter, BufferPtr bias,
                          BufferPtr result, const ConvWindow &window,
                          bool isFilterPrepared);
void appendCopy(InstructionList &list, BufferPtr source, BufferPtr target);
/// A Start and its Wait.
void appendExchange(InstructionList &list, int64_t exchange, BufferPtr source,
                    BufferPtr target);

/// Whether the environment has SUFFUSE_TEST_TARGET=cuda.
bool isTestingCuda();

/// A bundle for the target under test, with a program for each rank, and the
/// code of TestKernels.cpp or TestKernels.ptx.
class TestBundle : public fb::BundleT {
public:
  explicit TestBundle(const Mesh &mesh = Mesh({}, {}));

  static void addPort(std::vector<std::unique_ptr<fb::PortT>> &ports,
                      std::string name, const Sharding &sharding);
  void addExchange(fb::ExchangeKind kind, const Sharding &from,
                   const Sharding &to);
  void appendLaunch(InstructionList &list, std::string symbol, int64_t tasks,
                    BufferPtr first, BufferPtr second = nullptr);
  void loadCode(const char *path);

  Program load(int64_t threads = 1) const;
};

/// Two ranks, with an input `x` and an output `y` of 6 elements. In each of 3
/// steps the ranks gather `x`, and all but the last add step + 1 times x[0] to
/// `y`, which starts as 2 `x`.
TestBundle makeLoopBundle();

/// y = x (2 w), with the columns of `w`, which is [2, 4], split. Prepare does
/// the doubling.
TestBundle makeWeightedBundle();
/// A safetensors file with one tensor, `w`.
Bytes makeCheckpoint(std::string_view dtype, std::string_view shape,
                     const Bytes &data);

/// Runs a program that has one output.
Floats runOnce(Program &program, const std::vector<Floats> &inputs,
               const CallOptions &options = {},
               CallCounters *counters = nullptr);

/// Two ranks, each with `half` of `x`, and two gathers of it. No instructions.
TestBundle declareTwoGathers(int64_t half);

} // namespace suffuse::runtime

#endif // SUFFUSE_TEST_UNIT_RUNTIME_TESTSUPPORT_H
