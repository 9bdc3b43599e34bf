//===- CopyKernel.cpp - A strided copy within one GPU ---------------------===//

#include "lib/Runtime/Cuda/CopyKernel.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

namespace suffuse::runtime {

/// The loops of one launch, of which the first is over the words of a run.
constexpr size_t loopCount = 6;
constexpr int64_t threadsPerBlock = 256;
constexpr int64_t widestWordBytes = 16;

namespace {
/// One copy, as the kernel reads it.
struct Box {
  CUdeviceptr target = 0, source = 0;
  int64_t words = 0;
  std::array<StridedCopy::Loop, loopCount> loops{};
};
} // namespace

/// As many as fit in a launch's 4 KB of parameters.
using Boxes = std::array<Box, 4096 / sizeof(Box)>;

static std::string getKernelName(int64_t wordBytes) {
  return fmt::format("suffuse_copy_{}", wordBytes);
}

/// The grid has a row for each box. Each thread takes its index apart,
/// innermost loop first, and moves one word.
static std::string writeKernel(int64_t wordBytes) {
  std::string loops;
  for (size_t loop = 0; loop < loopCount; ++loop) {
    size_t at = offsetof(Box, loops) + loop * sizeof(StridedCopy::Loop);
    loops += fmt::format(R"(
  ld.param.u64 %count, [%box + {}];
  ld.param.u64 %read, [%box + {}];
  ld.param.u64 %write, [%box + {}];
  setp.lt.u64 %p, %index, %count;
  @%p bra MOVE;
  div.u64 %outer, %index, %count;
  mul.lo.u64 %count, %outer, %count;
  sub.u64 %index, %index, %count;
  mad.lo.u64 %source, %index, %read, %source;
  mad.lo.u64 %target, %index, %write, %target;
  mov.u64 %index, %outer;)",
                         at, at + 8, at + 16);
  }
  auto [type, word] = wordBytes == 16  ? std::pair("v2.u64", "{%low, %high}")
                      : wordBytes == 8 ? std::pair("u64", "%low")
                      : wordBytes == 4 ? std::pair("u32", "%single")
                      : wordBytes == 2 ? std::pair("u16", "%half")
                                       : std::pair("u8", "%half");
  return fmt::format(
      R"(
.visible .entry {name}(.param .align 8 .b8 boxes[{all}])
{{
  .reg .pred %p;
  .reg .b16 %half;
  .reg .b32 %block, %thread, %single;
  .reg .b64 %target, %source, %index, %outer, %count, %read, %write, %low, %high, %box;
  mov.u64 %box, boxes;
  mov.u32 %block, %ctaid.y;
  mad.wide.u32 %box, %block, {each}, %box;
  mov.u32 %block, %ctaid.x;
  mov.u32 %thread, %tid.x;
  cvt.u64.u32 %index, %thread;
  mad.wide.u32 %index, %block, {threads}, %index;
  ld.param.u64 %count, [%box + 16];
  setp.ge.u64 %p, %index, %count;
  @%p bra DONE;
  ld.param.u64 %target, [%box];
  ld.param.u64 %source, [%box + 8];
  cvta.to.global.u64 %target, %target;
  cvta.to.global.u64 %source, %source;{loops}
MOVE:
  mad.lo.u64 %source, %index, %read, %source;
  mad.lo.u64 %target, %index, %write, %target;
  ld.global.{type} {word}, [%source];
  st.global.{type} [%target], {word};
DONE:
  ret;
}}
)",
      fmt::arg("name", getKernelName(wordBytes)),
      fmt::arg("all", sizeof(Boxes)), fmt::arg("each", sizeof(Box)),
      fmt::arg("threads", threadsPerBlock), fmt::arg("loops", loops),
      fmt::arg("type", type), fmt::arg("word", word));
}

std::string CopyKernel::writePtx() {
  std::string ptx = ".version 7.0\n.target sm_80\n.address_size 64\n";
  for (int64_t wordBytes = 1; wordBytes <= widestWordBytes; wordBytes *= 2)
    ptx += writeKernel(wordBytes);
  return ptx;
}

CopyKernel::CopyKernel(const Gpu &gpu)
    : gpu(gpu), module(gpu.loadModule(writePtx().c_str())) {
  for (size_t i = 0; i < functions.size(); ++i)
    gpu.call(gpu.driver.cuModuleGetFunction, &functions[i], module.get(),
             getKernelName(1 << i).c_str());
}

/// Adds `copy` with words of one byte, in parts if it has too many loops.
static void addBoxes(std::vector<Box> &boxes, const CopyKernel::Copy &copy) {
  const auto &[target, source, plan] = copy;
  if (plan.getLoops().size() >= loopCount) {
    for (int64_t i = 0; i < plan.getOuterCount(); ++i)
      addBoxes(boxes, {target, source, plan.getPart(i, plan.getOuterCount())});
  } else if (plan.getByteCount() > 0) {
    Box box{toDevicePointer(target) + plan.getTargetOffset(),
            toDevicePointer(source) + plan.getSourceOffset(),
            plan.getByteCount(),
            {{{plan.getRunBytes()}}}};
    std::ranges::reverse_copy(plan.getLoops(), box.loops.begin() + 1);
    boxes.push_back(box);
  }
}

void CopyKernel::run(std::span<const Copy> copies, CUstream stream) const {
  std::vector<Box> all;
  for (const Copy &copy : copies)
    addBoxes(all, copy);
  if (all.size() == 1 && all[0].words == all[0].loops[0].count)
    return gpu.callFor(all[0].words, gpu.driver.cuMemcpyDtoDAsync,
                       all[0].target, all[0].source, all[0].words, stream);

  Boxes boxes;
  for (size_t first = 0; first < all.size(); first += boxes.size()) {
    std::span used(boxes.data(), std::min(boxes.size(), all.size() - first));
    std::copy_n(&all[first], used.size(), used.begin());
    uint64_t multiples = widestWordBytes;
    for (const Box &box : used) {
      multiples |= box.target | box.source | box.loops[0].count;
      for (const StridedCopy::Loop &loop : box.loops)
        multiples |= loop.sourceStride | loop.targetStride;
    }
    int width = std::countr_zero(multiples);
    int64_t wordBytes = 1 << width, bytes = 0, mostWords = 0;
    for (Box &box : used) {
      bytes += box.words;
      box.words /= wordBytes;
      box.loops[0] = {box.loops[0].count / wordBytes, wordBytes, wordBytes};
      mostWords = std::max(mostWords, box.words);
    }
    void *argument = &boxes;
    gpu.callFor(bytes, gpu.driver.cuLaunchKernel, functions[width],
                (mostWords + threadsPerBlock - 1) / threadsPerBlock,
                used.size(), 1, threadsPerBlock, 1, 1, 0, stream, &argument,
                nullptr);
  }
}

} // namespace suffuse::runtime
