//===- InstructionTest.cpp - The corners of single instructions -----------===//

#include "test/cuda-stand-in/Tests/Support.h"

#include <fmt/format.h>

using namespace suffuse::standin;

namespace {

/// `body` has registers h (16 bits), r (32), d (64), p and q, and `out`.
std::string makePtx(std::string_view body, std::string_view directives = "") {
  return fmt::format(R"(.version 8.6
.target sm_80
.address_size 64
.visible .entry test(.param .u64 address) {} {{
  .reg .b16 h; .reg .b32 r; .reg .b64 d, out; .reg .pred p, q;
  ld.param.u64 out, [address];
  {}
}})",
                     directives, body);
}

void run(Gpu &gpu, std::string_view body, unsigned threads = 1) {
  EXPECT_OK(gpu.launch(gpu.compile(makePtx(body), "test"), {1, threads},
                       gpu.upload(Floats(4))));
}

/// Instructions, and what they leave in one register.
using Cases = std::vector<std::pair<const char *, uint64_t>>;

void expectResults(const char *store, const Cases &cases) {
  Gpu gpu;
  for (auto [body, expected] : cases) {
    CUdeviceptr out = gpu.upload({0, 0});
    EXPECT_OK(gpu.launch(
        gpu.compile(makePtx(fmt::format("{}; {};", body, store)), "test"), {},
        out));
    EXPECT_EQ(gpu.download<uint64_t>(out, 1)[0], expected) << body;
  }
}

constexpr const char *storeH = "st.global.b16 [out], h";
constexpr const char *storeR = "st.global.b32 [out], r";
constexpr const char *storeD = "st.global.b64 [out], d";

TEST(Instruction, AnAsynchronousCopyArrivesAtItsWait) {
  auto copy = [](const char *sourceSize, const char *wait) {
    return fmt::format(".shared .align 16 .b8 s[16]; st.global.b32 [out+4], 7;"
                       "cp.async.ca.shared.global [s+8], [out+4], 4, {}; "
                       "cp.async.commit_group;"
                       "cp.async.wait_group {}; ld.shared.b32 r, [s+8]; "
                       "st.global.b32 [out+4], 0",
                       sourceSize, wait);
  };
  expectResults(storeR, {{copy("4", "0").c_str(), 7},
                         {copy("0", "0").c_str(), 0},
                         {copy("4", "1").c_str(), 0xffffffff}});
}

TEST(Instruction, Integers) {
  expectResults(storeR, {
                            {"mul.hi.s32 r, -2, 3", 0xffffffff},
                            {"mul.hi.u32 r, -2, 3", 2},
                            {"mad.lo.s32 r, -2, 3, 7", 1},
                            {"div.s32 r, -7, 2", 0xfffffffd},
                            {"rem.s32 r, -7, 2", 0xffffffff},
                            {"div.u32 r, -7, 2", 0x7ffffffc},
                            {"min.u32 r, -1, 5", 5},
                            {"min.s32 r, -1, 5", 0xffffffff},
                            {"add.sat.s32 r, 0x7fffffff, 1", 0x7fffffff},
                            {"add.s16x2 r, 0x0001ffff, 0x00010001", 0x00020000},
                            {"max.s16x2 r, 0xffff0005, 0x0001ffff", 0x00010005},
                            {"cvt.s32.s8 r, 0x180", 0xffffff80},
                            {"cvt.sat.u8.s32 r, -3", 0},
                            {"cvt.sat.s8.u32 r, -3", 127},
                            {"setp.lt.u32 p, -1, 0; selp.b32 r, 1, 2, p", 2},
                            {"setp.lt.s16 p, 0x8000, 0; not.pred q, p; mov.b32 "
                             "r, 1; @!q mov.b32 r, 2",
                             2},
                        });
  expectResults(storeD,
                {
                    {"mul.wide.s32 d, -1, 2", 0xfffffffffffffffe},
                    {"mul.wide.u32 d, -1, 2", 0x1fffffffe},
                    {"mul.hi.u64 d, -1, -1", 0xfffffffffffffffe},
                    {"mul.hi.s64 d, -1, -1", 0},
                    {"div.s64 d, 0x8000000000000000, -1", 0x8000000000000000},
                    {"st.global.b8 [out], 0x80; ld.global.s8 d, [out]",
                     0xffffffffffffff80},
                });
}

TEST(Instruction, Bits) {
  expectResults(
      storeR,
      {
          {"shl.b32 r, 1, 32", 0},
          {"shr.u32 r, -1, 100", 0},
          {"shr.s32 r, 0x80000000, 100", 0xffffffff},
          {"shf.l.wrap.b32 r, 0x80000000, 1, 33", 3},
          {"shf.r.clamp.b32 r, 5, 6, 40", 6},
          {"bfe.s32 r, 0xf00, 8, 4", 0xffffffff},
          {"bfe.u32 r, 0xf0000000, 28, 8", 15},
          {"bfe.s32 r, 0x80000000, 40, 4", 0xffffffff},
          {"bfi.b32 r, 0xff, 0x12345678, 8, 4", 0x12345f78},
          {"prmt.b32 r, 0x33221180, 0x77665544, 0x8741U", 0xff774411},
          {"lop3.b32 r, 0xf0, 0xcc, 0xaa, 0x96", 0x96},
          {"clz.b32 r, 0", 32},
          {"popc.b64 r, -1", 64},
          {"brev.b32 r, 3", 0xc0000000},
          {"bfind.s32 r, -5", 2},
          {"bfind.shiftamt.u32 r, 1", 31},
          {"mov.b32 r, 0x12345678; mov.b32 {_, h}, r; mov.b32 r, {h, h}",
           0x12341234},
      });
}

TEST(Instruction, FloatArithmetic) {
  expectResults(
      storeR,
      {
          {"add.rn.f32 r, 0f3F800000, 0f33800000", 0x3f800000},
          {"add.rp.f32 r, 0f3F800000, 0f00000001", 0x3f800001},
          {"add.rm.f32 r, 0f3F800000, 0fBF800000", 0x80000000},
          {"add.rz.f32 r, 0f7F7FFFFF, 0f7F7FFFFF", 0x7f7fffff},
          {"add.ftz.f32 r, 0f80000001, 0f80000001", 0x80000000},
          {"mul.ftz.f32 r, 0f00800000, 0f3F000000", 0},
          {"mul.rn.f32 r, 0f00800000, 0f3F000000", 0x00400000},
          {"add.sat.f32 r, 0f7FC00000, 0f3F800000", 0},
          {"sub.f32 r, 0f7F800000, 0f7F800000", 0x7fffffff},
          // A tie in the product, broken by an addend too small for a double.
          {"fma.rn.f32 r, 0f3F800800, 0f3F800800, 0f0D800000", 0x3f801001},
          {"fma.rn.ftz.f32 r, 0f3F800800, 0f3F800800, 0f0D800000", 0x3f801001},
          {"div.rn.f32 r, 0f3F800000, 0f40400000", 0x3eaaaaab},
          {"div.rz.f32 r, 0f3F800000, 0f40400000", 0x3eaaaaaa},
          {"sqrt.rn.f32 r, 0f40000000", 0x3fb504f3},
          {"max.f32 r, 0f7FC00000, 0f3F800000", 0x3f800000},
          {"max.NaN.f32 r, 0f3F800000, 0f7FC00000", 0x7fffffff},
          {"min.f32 r, 0f00000000, 0f80000000", 0x80000000},
          {"max.f32 r, 0f80000000, 0f00000000", 0},
          {"copysign.f32 r, 0f80000000, 0f3F800000", 0xbf800000},
          {"setp.ne.f32 p, 0f7FC00000, 0f00000000; selp.b32 r, 1, 0, p", 0},
          {"setp.neu.f32 p, 0f7FC00000, 0f00000000; selp.b32 r, 1, 0, p", 1},
          {"testp.subnormal.f32 p, 0f00000001; selp.b32 r, 1, 0, p", 1},
          {"mov.b32 r, 0x3c004000; add.rn.f16x2 r, r, r", 0x40004400},
          {"mov.b16 h, 0x3c00; add.rn.f32.f16 r, h, 0f3F800000", 0x40000000},
      });
  expectResults(storeD,
                {
                    {"mov.b64 d, 0x3f80000040000000; fma.rn.f32x2 d, d, d, d",
                     0x4000000040c00000},
                    {"div.rn.f64 d, 0d3FF0000000000000, 0d4008000000000000",
                     0x3fd5555555555555},
                });
}

TEST(Instruction, Conversions) {
  expectResults(storeH, {
                            {"cvt.rn.f16.f32 h, 0f477FF000", 0x7c00},
                            {"cvt.rz.f16.f32 h, 0f7F000000", 0x7bff},
                            {"cvt.rn.f16.f32 h, 0f33000000", 0},
                            {"cvt.rn.f16.f32 h, 0fB3000001", 0x8001},
                            {"cvt.rn.f16.f64 h, 0d3FF0020000000001", 0x3c01},
                            {"cvt.rn.bf16.f32 h, 0f3F808000", 0x3f80},
                            {"cvt.rn.bf16.f32 h, 0f3F818000", 0x3f82},
                            {"cvt.rn.bf16.f32 h, 0f7F7FFFFF", 0x7f80},
                            {"cvt.rn.bf16.f32 h, 0f7F800001", 0x7fff},
                            {"cvt.rn.relu.f16.f32 h, 0fBF800000", 0},
                            {"cvt.rzi.s16.f32 h, 0fC8000000", 0x8000},
                        });
  expectResults(storeR,
                {
                    {"cvt.rn.bf16x2.f32 r, 0f3F800000, 0f40000000", 0x3f804000},
                    {"mov.b16 h, 1; cvt.f32.f16 r, h", 0x33800000},
                    {"cvt.rni.f32.f32 r, 0f40200000", 0x40000000},
                    {"cvt.rmi.f32.f32 r, 0fBF000000", 0xbf800000},
                    {"cvt.rzi.s32.f32 r, 0f4F000000", 0x7fffffff},
                    {"cvt.rzi.u32.f32 r, 0fC0000000", 0},
                    {"cvt.rzi.s32.f32 r, 0f7FC00000", 0},
                    {"cvt.rn.f32.u32 r, -1", 0x4f800000},
                    {"cvt.rz.f32.u32 r, -1", 0x4f7fffff},
                    {"cvt.rn.f32.s64 r, 0x4000004000000001", 0x5e800001},
                    {"cvt.rn.f32.s64 r, -4611686293305294849", 0xde800001},
                });
  expectResults(
      storeD, {
                  {"cvt.rzi.s64.f32 d, 0f7FC00000", 0x8000000000000000},
                  {"cvt.rzi.u64.f64 d, 0d43E0000000000000", 0x8000000000000000},
                  {"cvt.rn.f64.u64 d, -1", 0x43f0000000000000},
              });
}

TEST(Instruction, JumpTablesAndGenericAddresses) {
  expectResults(storeR, {
                            {"list: .branchtargets a, b; brx.idx 1, list; a: "
                             "trap; b: mov.b32 r, 4",
                             4},
                            {".shared .align 4 .b8 s[4]; cvta.shared.u64 d, s; "
                             "st.b32 [d], 9; ld.shared.b32 r, [s]",
                             9},
                            {".local .align 4 .b8 l[8]; cvta.local.u64 d, l; "
                             "st.b32 [d+4], 9; ld.local.b32 r, [l+4]",
                             9},
                        });
}

TEST(Instruction, GapsInAVectorAreLeftAlone) {
  expectResults(
      storeR,
      {
          {".shared .align 8 .b8 s[8]; st.shared.b32 [s+4], 9; "
           R"(.pragma "used_bytes_mask 0xf0"; ld.shared.v2.b32 {d, r}, [s])",
           9},
          {"st.global.b16 [out], 5; st.global.v2.b16 [out], {_, 1}; "
           "ld.global.b32 r, [out]",
           0x10005},
      });
}

TEST(Instruction, OnlyTheUnreadElementsOfAWidenedLoadAreLeftAlone) {
  auto load = [](Gpu &gpu, const char *elements) {
    CUdeviceptr out = gpu.upload({1, 2, 3});
    std::string ptx = makePtx(
        fmt::format(".reg .b32 e<3>; ld.global.nc.v2.b32 {{{}}}, [out+8]; {};",
                    elements, storeR));
    EXPECT_OK(gpu.launch(gpu.compile(ptx, "test"), {1, 1}, out));
    return gpu.download(out, 1);
  };
  expectFault("out of bounds", [&](Gpu &gpu) { load(gpu, "e0, r"); });
  expectFault("out of bounds", [&](Gpu &gpu) { load(gpu, "e0, e1"); });
  Gpu gpu;
  EXPECT_EQ(load(gpu, "r, e0"), Floats{3});
}

TEST(Instruction, ShufflesAndVotes) {
  Gpu gpu;
  auto runInWarp = [&](const char *body) {
    CUdeviceptr out = gpu.allocate(128);
    std::string ptx = makePtx(
        fmt::format("mov.u32 r, %laneid; mad.wide.u32 out, r, 4, out; {}; {};",
                    body, storeR));
    EXPECT_OK(gpu.launch(gpu.compile(ptx, "test"), {1, 32}, out));
    std::vector<int> lanes = gpu.download<int>(out, 32);
    return std::vector{lanes[0], lanes[9], lanes[31]};
  };
  using testing::ElementsAre;
  EXPECT_THAT(runInWarp("shfl.sync.up.b32 r, r, 2, 0, -1"),
              ElementsAre(0, 7, 29));
  EXPECT_THAT(
      runInWarp("shfl.sync.down.b32 r|p, r, 2, 31, -1; @!p mov.b32 r, -1"),
      ElementsAre(2, 11, -1));
  EXPECT_THAT(runInWarp("shfl.sync.idx.b32 r, r, 3, 0x181f, -1"),
              ElementsAre(3, 11, 27));
  EXPECT_THAT(runInWarp("setp.lt.u32 p, r, 3; vote.sync.ballot.b32 r, p, -1"),
              ElementsAre(7, 7, 7));
  // The join comes first in the text, as LLVM places unlikely blocks.
  EXPECT_THAT(
      runInWarp(
          "setp.lt.u32 p, r, 3; @p bra cold; join: activemask.b32 r; bra end;"
          "cold: bra join; end:"),
      ElementsAre(-1, -1, -1));
}

TEST(InstructionFault, UnknownTextFailsAtLoad) {
  for (auto [body, pattern] : std::map<std::string, std::string>{
           {"frobnicate.b32 r;", "unknown instruction"},
           {"add.wobbly.f32 r, r, r;", "modifier in 'add.wobbly.f32'"},
           {"add.s32 r, r;", "unknown form of operands"},
           {"mov.u32 r, %clock;", "unknown name '%clock'"},
           {".frobnicate;", "unknown directive"}})
    expectFault("cuModuleLoadData: PTX line 7: .*" + pattern,
                [&](Gpu &gpu) { gpu.compile(makePtx(body), "test"); });
}

TEST(InstructionFault, AtRunTime) {
  for (auto [body, pattern] : std::map<std::string, std::string>{
           {"trap;", "trapped"},
           {".local .align 4 .b8 l[4]; st.local.b32 [l+4], 0;",
            "local address.*out of bounds"},
           {".shared .align 4 .b8 s[8]; st.shared.b64 [s], 0;",
            "shared address.*misaligned"},
           {"st.global.b32 [out], 1; ld.global.nc.b32 r, [out];",
            "non-coherent"},
           {"bar.warp.sync 2;", "not in its member mask"}})
    expectFault(pattern, [&](Gpu &gpu) { run(gpu, body); });
}

TEST(InstructionFault, WaitsThatNeverMeet) {
  const char *split = "mov.u32 r, %tid.x; setp.lt.u32 p, r, {0}; @p bra other; "
                      "{1}; ret; other: {1};";
  expectFault("divergent barrier: warp 1 waits", [&](Gpu &gpu) {
    run(gpu, fmt::format(fmt::runtime(split), 32, "bar.sync 0"), 64);
  });
  expectFault("divergent warp instruction", [&](Gpu &gpu) {
    run(gpu,
        fmt::format(fmt::runtime(split), 16,
                    "shfl.sync.bfly.b32 r, r, 1, 31, -1"),
        32);
  });
}

TEST(InstructionFault, AWarpBarrierDoesNotOrderOtherWarps) {
  expectFault("race: read here, and written by thread 0", [](Gpu &gpu) {
    run(gpu,
        ".shared .b32 s; mov.u32 r, %tid.x; setp.eq.u32 p, r, 0; @p "
        "st.shared.b32 [s], 1;"
        "bar.warp.sync -1; ld.shared.b32 r, [s];",
        64);
  });
}

TEST(InstructionFault, WrongRequiredBlockSize) {
  expectFault("limit on .reqntid", [](Gpu &gpu) {
    gpu.launch(gpu.compile(makePtx("", ".reqntid 64, 1, 1"), "test"), {1, 32},
               CUdeviceptr{});
  });
}

} // namespace
