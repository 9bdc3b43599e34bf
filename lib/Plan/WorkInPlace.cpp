//===- WorkInPlace.cpp - Kernels that use a port's part where it lies -----===//
//
// A rank's part of a tensor that is split along an inner dimension has gaps in
// the whole. Copying it in and out can take longer than the work itself.
//
//  1. Find the ports whose part is one large box, and that only kernels use.
//  2. Give each launch of those a second kernel, whose positions skip the gaps.
//     Drop a port if a vector would lie across one, and try again.
//
// The first kernel stays for the calls that pass parts. Both give the same
// bits.
//
//===----------------------------------------------------------------------===//

#include "dialects/Dist/Layout.h"
#include "dialects/Plan/Position.h"
#include "lib/Passes.h"

#include "llvm/ADT/MapVector.h"

#include <numeric>

namespace suffuse {
#define GEN_PASS_DEF_WORKINPLACEPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

/// Less is copied in a few microseconds, and short runs waste lanes.
static constexpr int64_t leastBytes = 64 << 10, shortestRun = 16;

namespace {
/// After every `run` elements of a part, the whole has `length` more.
struct Gap {
  int64_t run, length;
  auto operator<=>(const Gap &) const = default;
};

/// A kernel's argument, which starts `offset` elements into a part.
struct GappedBuffer {
  unsigned argument;
  int64_t offset;
  /// From the shortest run on.
  std::vector<Gap> gaps;
  auto operator<=>(const GappedBuffer &) const = default;

  /// What the gaps add to `position`.
  AffineExpr skip(AffineExpr position) const {
    AffineExpr skipped = getAffineConstantExpr(0, position.getContext());
    for (Gap gap : gaps)
      skipped = skipped + (position + offset).floorDiv(gap.run) * gap.length;
    return skipped;
  }
};
} // namespace

/// None unless the part of each of `ranks` is a box that is worth using there.
static std::vector<Gap> findGaps(Operation *port, const dist::MeshInfo &mesh,
                                 ArrayRef<int64_t> ranks) {
  if (!isa<dist::InputOp, dist::OutputOp>(port))
    return {};
  auto type =
      cast<RankedTensorType>(port->getAttrOfType<TypeAttr>("type").getValue());
  const dist::Layout &layout = mesh.resolve(type);
  std::vector<int64_t> local = layout.getLocalShape(mesh, ranks.front());
  int64_t holders = 1;
  for (auto [dim, partition] : llvm::enumerate(layout.dims)) {
    holders *= std::ssize(partition.shards);
    for (int64_t rank : ranks)
      if (layout.getShard(mesh, rank, dim).size() != 1)
        return {};
  }
  // Only one of the ranks that hold an element may write it.
  if ((isa<dist::OutputOp>(port) && holders != mesh.getRankCount()) ||
      product(local) * getElementBytes(type.getElementType()) < leastBytes)
    return {};
  std::vector<Gap> gaps;
  for (int64_t dim = type.getRank() - 1; dim > 0; --dim) {
    int64_t run = product(ArrayRef(local).drop_front(dim));
    int64_t length = (layout.shape[dim] - local[dim]) *
                     product(ArrayRef(layout.shape).drop_front(dim + 1));
    if (length > 0 && run < product(local))
      gaps.push_back({run, length});
  }
  return !gaps.empty() && gaps.front().run < shortestRun ? std::vector<Gap>()
                                                         : gaps;
}

/// Makes the last parallel dimension two, of which the second has `extent`.
static void cutLanes(plan::KernelOp kernel, int64_t extent) {
  Builder builder(kernel);
  Dims parallel(kernel.getParallel());
  int64_t last = std::ssize(parallel) - 1;
  SmallVector<AffineExpr> point;
  for (int64_t dim = 0; dim < std::ssize(kernel.getExtents()); ++dim)
    point.push_back(builder.getAffineDimExpr(dim + (dim > last)));
  point[last] = point[last] * extent + builder.getAffineDimExpr(last + 1);
  parallel.back() /= extent;
  parallel.push_back(extent);
  kernel.setParallel(parallel);
  kernel.walk([&](Operation *op) {
    if (AffineExpr position = plan::getPosition(op))
      plan::setPosition(op, plan::simplifyPosition(position.replaceDims(point),
                                                   kernel.getExtents()));
  });
}

/// Fails if a vector would lie across a gap, or a position depends on data.
static LogicalResult skipGaps(plan::KernelOp kernel,
                              const GappedBuffer &gapped) {
  BlockArgument buffer = kernel.getBody().getArgument(gapped.argument);
  int64_t extent = kernel.getParallel().back();
  if (int64_t common = std::gcd(extent, gapped.gaps.front().run);
      !kernel.getRowwise() && common < extent && common >= shortestRun)
    cutLanes(kernel, common);
  for (Operation *access : buffer.getUsers()) {
    AffineExpr position = plan::getPosition(access);
    AffineExpr skipped =
        plan::simplifyPosition(gapped.skip(position), kernel.getExtents());
    auto load = dyn_cast<plan::LoadOp>(access);
    if ((load && load.getShift()) ||
        skipped.isFunctionOfDim(kernel.getContiguousDim()))
      return failure();
    plan::setPosition(access, plan::simplifyPosition(position + skipped,
                                                     kernel.getExtents()));
  }
  int64_t count = countOf(buffer);
  auto last = getAffineConstantExpr(count - 1, kernel.getContext());
  count += cast<AffineConstantExpr>(gapped.skip(last)).getValue();
  buffer.setType(MemRefType::get(count, elementOf(buffer)));
  return success();
}

namespace {
class GapSkipper {
public:
  explicit GapSkipper(ModuleOp module)
      : symbols(module), mesh(dist::MeshInfo::of(module)) {}

  void rewrite(func::FuncOp function) {
    findPorts(function);
    SmallVector<plan::LaunchOp> launches;
    function.walk([&](plan::LaunchOp launch) { launches.push_back(launch); });
    for (size_t count = 0; std::exchange(count, ports.size()) != ports.size();)
      for (plan::LaunchOp launch : launches)
        makeTwin(launch);
    if (ports.empty())
      return;
    for (plan::LaunchOp launch : launches)
      if (Twin *twin = makeTwin(launch))
        launch.setGappedAttr(getName(*twin, function));
    function->setAttr(plan::gappedAttrName, Builder(function).getArrayAttr(
                                                llvm::to_vector(ports.keys())));
  }

private:
  /// It is held here until it has a name in the module.
  struct Twin {
    OwningOpRef<plan::KernelOp> kernel;
    FlatSymbolRefAttr name;
  };

  plan::KernelOp findPlainKernel(Operation *user) {
    auto launch = dyn_cast<plan::LaunchOp>(user);
    auto kernel =
        launch ? symbols.lookup<plan::KernelOp>(launch.getKernel()) : nullptr;
    return kernel && kernel.countFlops() == 0 ? kernel : nullptr;
  }

  void findPorts(func::FuncOp function) {
    auto ranks =
        function->getAttrOfType<DenseI64ArrayAttr>(dist::ranksAttrName);
    ports.clear();
    function.walk([&](plan::BufferOp buffer) {
      if (buffer.getSpace() != plan::Space::Port)
        return;
      auto [port, isNew] = ports.try_emplace(buffer.getSourceAttr());
      if (isNew)
        port->second =
            findGaps(symbols.lookup(*buffer.getSource()), mesh, ranks);
      if (!llvm::all_of(buffer->getUsers(),
                        [&](Operation *user) { return findPlainKernel(user); }))
        port->second.clear();
    });
    ports.remove_if([](const auto &port) { return port.second.empty(); });
  }

  /// Null if `launch` needs none, or if it has dropped a port.
  Twin *makeTwin(plan::LaunchOp launch) {
    auto getBuffer = [&](unsigned argument) {
      return launch.getOperand(argument).getDefiningOp<plan::BufferOp>();
    };
    std::vector<GappedBuffer> buffers;
    for (unsigned argument = 0; argument < launch.getNumOperands();
         ++argument) {
      plan::BufferOp buffer = getBuffer(argument);
      if (auto *port = ports.find(buffer.getSourceAttr()); port != ports.end())
        buffers.push_back({argument,
                           static_cast<int64_t>(buffer.getOffset()) /
                               getElementBytes(elementOf(buffer)),
                           port->second});
    }
    if (buffers.empty())
      return nullptr;
    Twin &twin = twins[{launch.getKernel(), buffers}];
    if (twin.kernel || twin.name)
      return &twin;
    OwningOpRef<plan::KernelOp> kernel = findPlainKernel(launch).clone();
    for (const GappedBuffer &buffer : buffers) {
      if (failed(skipGaps(*kernel, buffer))) {
        ports.erase(getBuffer(buffer.argument).getSourceAttr());
        return nullptr;
      }
    }
    twin.kernel = std::move(kernel);
    return &twin;
  }

  FlatSymbolRefAttr getName(Twin &twin, func::FuncOp user) {
    if (!twin.name)
      twin.name = FlatSymbolRefAttr::get(
          symbols.insert(twin.kernel.release(), user->getIterator()));
    return twin.name;
  }

  SymbolTable symbols;
  dist::MeshInfo mesh;
  llvm::MapVector<Attribute, std::vector<Gap>> ports;
  std::map<std::pair<StringRef, std::vector<GappedBuffer>>, Twin> twins;
};

struct WorkInPlace : suffuse::impl::WorkInPlacePassBase<WorkInPlace> {
  void runOnOperation() override {
    // A GPU's ranks do not share their memory.
    if (graph::TargetAttr::of(getOperation()).isCuda())
      return markAllAnalysesPreserved();
    GapSkipper skipper(getOperation());
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      skipper.rewrite(function);
  }
};
} // namespace
