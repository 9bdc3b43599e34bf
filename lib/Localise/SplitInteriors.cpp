//===- SplitInteriors.cpp - Convolves a shard while its halo travels ------===//
//
// Most of a convolution's result needs no halo. That interior becomes a
// convolution of its own, on the shard, and the borders follow it.
//
// This costs more calls and a pass to join the parts, which only a slow link
// repays. So it is done where the user's figures for the link say that it does.
//
//===----------------------------------------------------------------------===//

#include "dialects/Dist/Require.h"
#include "dialects/Dist/Transfer.h"
#include "dialects/Graph/Builder.h"
#include "lib/Passes.h"

namespace suffuse {
#define GEN_PASS_DEF_SPLITINTERIORSPASS
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

/// The multiply-adds that take as long as reading and writing a byte, on a CPU
/// and on a GPU alike, and the seconds that the borders' calls take.
static constexpr double workPerCopiedByte = 50, callSeconds = 1e-5;

/// The indices `part` of the result's dimension `dim`, from `source`, which
/// begins at `offset` of the input.
static Value buildPart(graph::GraphBuilder &b, graph::ConvOp op, int64_t dim,
                       Interval part, Value source, int64_t offset) {
  graph::Window window = op.getWindow(dim);
  Interval read{window.getFirst(part.begin),
                window.getFirst(part.end - 1) + window.span};
  Interval held{std::max<int64_t>(read.begin, 0),
                std::min(read.end, shapeOf(op.getInput())[dim])};
  Dims start(rankOf(op)), inputShape(shapeOf(source)), shape(shapeOf(op));
  start[dim] = held.begin - offset;
  inputShape[dim] = held.size();
  shape[dim] = part.size();
  graph::ConvGeometry geometry = op.getGeometry();
  geometry.padLow[dim - 2] = held.begin - read.begin;
  geometry.padHigh[dim - 2] = read.end - held.end;
  auto own = b.create<graph::ConvOp>(
      typeOf(op).clone(shape), b.slice(source, start, inputShape),
      op.getFilter(), op.getBias(), op.getStridesAttr(), op.getDilationsAttr(),
      b.builder.getDenseI64ArrayAttr(geometry.padLow),
      b.builder.getDenseI64ArrayAttr(geometry.padHigh));
  start[dim] = part.begin;
  if (!graph::TargetAttr::of(op).isCuda())
    own.setPartOf(op, start);
  return own;
}

/// The indices of the result's dimension `dim` that read only `own`, or
/// padding.
static Interval findInterior(graph::ConvOp op, int64_t dim, Interval own) {
  graph::Window window = op.getWindow(dim);
  Interval interior{0, shapeOf(op)[dim]};
  int64_t extent = shapeOf(op.getInput())[dim];
  // A border must read something.
  if (window.getFirst(0) + window.span <= 0 ||
      window.getFirst(interior.end - 1) >= extent)
    return {};
  while (interior.size() > 0 &&
         std::max<int64_t>(window.getFirst(interior.begin), 0) < own.begin)
    ++interior.begin;
  while (interior.size() > 0 &&
         std::min(window.getFirst(interior.end - 1) + window.span, extent) >
             own.end)
    --interior.end;
  return interior;
}

namespace {
struct SplitInteriors : suffuse::impl::SplitInteriorsPassBase<SplitInteriors> {
  void runOnOperation() override {
    if (failed(dist::requireMesh(getOperation())))
      return signalPassFailure();
    ModuleOp module = getOperation();
    if (!(*module.getOps<dist::MeshOp>().begin()).getLinks())
      return markAllAnalysesPreserved();
    dist::MeshInfo mesh = dist::MeshInfo::of(module);
    SymbolTable symbols(module);
    graph::replaceEach<graph::ConvOp>(
        module, [&](graph::GraphBuilder &b, graph::ConvOp op) -> Value {
          auto halo = op.getInput().getDefiningOp<dist::ExchangeOp>();
          if (!halo || !halo.getKeeps() || halo->getBlock() != op->getBlock())
            return {};
          auto route = symbols.lookup<dist::RouteOp>(halo.getRoute());
          double bytes =
              (countOf(halo.getResult()) - countOf(halo.getInput())) *
              getElementBytes(elementOf(halo.getInput()));
          double seconds = 0;
          for (int64_t axis :
               dist::getTravelledAxes(mesh, mesh.resolve(route.getFrom()),
                                      mesh.resolve(route.getTo())))
            if (std::optional<dist::Link> link = mesh.getLink(axis))
              seconds =
                  std::max(seconds, link->latency + bytes / link->bandwidth);
          return split(b, op, halo, seconds);
        });
  }

  /// Null unless the halo, which takes `seconds`, lies along one dimension.
  Value split(graph::GraphBuilder &b, graph::ConvOp op, dist::ExchangeOp halo,
              double seconds) {
    Value shard = halo.getInput();
    Dims widened = dimRange(0, rankOf(op));
    llvm::erase_if(widened, [&](int64_t dim) {
      return shapeOf(shard)[dim] == shapeOf(op.getInput())[dim];
    });
    if (widened.size() != 1 || widened.front() < 2)
      return {};
    int64_t dim = widened.front(), extent = shapeOf(op)[dim];
    int64_t begin = (*halo.getKeeps())[dim];
    Interval interior =
        findInterior(op, dim, {begin, begin + shapeOf(shard)[dim]});

    double elements = countOf(op);
    double work = elements * product(shapeOf(op.getFilter()).drop_front()) *
                  interior.size() / extent;
    double joining =
        elements * getElementBytes(elementOf(op)) * workPerCopiedByte;
    double workRate = graph::TargetAttr::of(op).getWorkRate();
    if (std::min(seconds, work / workRate) <= callSeconds + joining / workRate)
      return {};

    SmallVector<Value> parts = {buildPart(b, op, dim, interior, shard, begin)};
    if (interior.begin > 0)
      parts.insert(parts.begin(), buildPart(b, op, dim, {0, interior.begin},
                                            op.getInput(), 0));
    if (interior.end < extent)
      parts.push_back(
          buildPart(b, op, dim, {interior.end, extent}, op.getInput(), 0));
    return b.concat(parts, dim);
  }
};
} // namespace
