//===- CacheHints.cpp - What a kernel tells the processor's caches --------===//

#include "lib/Emit/Cpu/CacheHints.h"
#include "lib/Emit/LaneEmitter.h"

using namespace suffuse;

static constexpr int64_t ownCacheBytes = 1 << 20;
/// What one buffer can hope to keep of the cache that the cores share.
static constexpr int64_t sharedCacheBytes = 16 << 20;

static int64_t getBufferBytes(Operation *access) {
  MemRefType type = plan::getBufferType(access);
  return type.getNumElements() * getElementBytes(type.getElementType());
}

bool suffuse::passesThroughMemory(Operation *access) {
  auto load = dyn_cast<plan::LoadOp>(access);
  if (load ? bool(load.getShift()) : !isa<plan::StoreOp>(access))
    return false;
  auto kernel = access->getParentOfType<plan::KernelOp>();
  return getBufferBytes(access) > ownCacheBytes &&
         plan::getStride(plan::getPosition(access),
                         kernel.getContiguousDim()) == 1;
}

CacheHints::CacheHints(plan::KernelOp kernel, int64_t lanes) {
  Dims alignments(kernel.getBody().getNumArguments(), cacheLineBytes);
  kernel.walk([&](plan::StoreOp store) {
    if (passesThroughMemory(store) &&
        getBufferBytes(store) > sharedCacheBytes &&
        getAlignment(store, lanes, alignments) == cacheLineBytes)
      streamed.push_back(store);
  });

  auto sweeps = llvm::to_vector(kernel.getOps<plan::SweepOp>());
  if (!kernel.getRowwise() || sweeps.empty())
    return;
  // One sweep over rows that follow each other is a stream, which the processor
  // finds by itself.
  auto leavesGaps = [&](plan::LoadOp load) {
    return plan::getStride(plan::getPosition(load),
                           kernel.getParallel().size() - 1) >
           product(kernel.getSwept());
  };
  plan::SweepOp longest = *llvm::max_element(sweeps, [](auto a, auto b) {
    return llvm::range_size(a.getOps()) < llvm::range_size(b.getOps());
  });
  DenseSet<std::pair<Value, AffineExpr>> seen;
  kernel.walk([&](plan::LoadOp load) {
    if (passesThroughMemory(load) && (sweeps.size() > 1 || leavesGaps(load)) &&
        seen.insert({load.getBuffer(), plan::getPosition(load)}).second)
      prefetched[longest].push_back(load);
  });
}
