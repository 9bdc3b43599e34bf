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

static std::string getKernelName(int64_t wordBytes) {
  return fmt::format("suffuse_copy_{}", wordBytes);
}

/// Each thread takes its index apart, innermost loop first, and moves one word.
static std::string writeKernel(int64_t wordBytes) {
  std::string parameters, loops;
  for (size_t loop = 0; loop < loopCount; ++loop) {
    parameters += fmt::format(", .param .u64 count{0}, .param .u64 read{0}, "
                              ".param .u64 write{0}",
                              loop);
    loops += fmt::format(R"(
  ld.param.u64 %count, [count{0}];
  ld.param.u64 %read, [read{0}];
  ld.param.u64 %write, [write{0}];
  setp.lt.u64 %p, %index, %count;
  @%p bra MOVE;
  div.u64 %outer, %index, %count;
  mul.lo.u64 %count, %outer, %count;
  sub.u64 %index, %index, %count;
  mad.lo.u64 %source, %index, %read, %source;
  mad.lo.u64 %target, %index, %write, %target;
  mov.u64 %index, %outer;)",
                         loop);
  }
  auto [type, word] = wordBytes == 16  ? std::pair("v2.u64", "{%low, %high}")
                      : wordBytes == 8 ? std::pair("u64", "%low")
                      : wordBytes == 4 ? std::pair("u32", "%single")
                      : wordBytes == 2 ? std::pair("u16", "%half")
                                       : std::pair("u8", "%half");
  return fmt::format(
      R"(
.visible .entry {name}(.param .u64 target, .param .u64 source,
    .param .u64 words{parameters})
{{
  .reg .pred %p;
  .reg .b16 %half;
  .reg .b32 %block, %thread, %single;
  .reg .b64 %target, %source, %index, %outer, %count, %read, %write, %low, %high;
  mov.u32 %block, %ctaid.x;
  mov.u32 %thread, %tid.x;
  cvt.u64.u32 %index, %thread;
  mad.wide.u32 %index, %block, {threads}, %index;
  ld.param.u64 %count, [words];
  setp.ge.u64 %p, %index, %count;
  @%p bra DONE;
  ld.param.u64 %target, [target];
  ld.param.u64 %source, [source];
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
      fmt::arg("parameters", parameters), fmt::arg("threads", threadsPerBlock),
      fmt::arg("loops", loops), fmt::arg("type", type), fmt::arg("word", word));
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

void CopyKernel::run(std::byte *target, const std::byte *source,
                     const StridedCopy &plan, CUstream stream) const {
  std::span<const StridedCopy::Loop> outerLoops = plan.getLoops();
  int64_t bytes = plan.getByteCount();
  if (bytes == 0)
    return;
  if (outerLoops.size() >= loopCount) {
    for (int64_t i = 0; i < plan.getOuterCount(); ++i)
      run(target, source, plan.getPart(i, plan.getOuterCount()), stream);
    return;
  }
  CUdeviceptr to = toDevicePointer(target) + plan.getTargetOffset();
  CUdeviceptr from = toDevicePointer(source) + plan.getSourceOffset();
  if (outerLoops.empty())
    return gpu.callFor(bytes, gpu.driver.cuMemcpyDtoDAsync, to, from, bytes,
                       stream);

  uint64_t multiples = widestWordBytes | to | from | plan.getRunBytes();
  for (const StridedCopy::Loop &loop : outerLoops)
    multiples |= loop.sourceStride | loop.targetStride;
  int width = std::countr_zero(multiples);
  int64_t wordBytes = 1 << width, words = bytes / wordBytes;
  std::array<StridedCopy::Loop, loopCount> loops{};
  loops[0] = {plan.getRunBytes() / wordBytes, wordBytes, wordBytes};
  std::ranges::reverse_copy(outerLoops, loops.begin() + 1);

  std::array<void *, 3 + 3 * loopCount> arguments = {&to, &from, &words};
  size_t next = 3;
  for (StridedCopy::Loop &loop : loops)
    for (int64_t *field : {&loop.count, &loop.sourceStride, &loop.targetStride})
      arguments[next++] = field;
  gpu.callFor(bytes, gpu.driver.cuLaunchKernel, functions[width],
              (words + threadsPerBlock - 1) / threadsPerBlock, 1, 1,
              threadsPerBlock, 1, 1, 0, stream, arguments.data(), nullptr);
}

} // namespace suffuse::runtime
