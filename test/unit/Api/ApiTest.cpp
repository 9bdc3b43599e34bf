//===- ApiTest.cpp - The shared libraries, as a host program uses them ----===//

#include "suffuse/Compiler.h"
#include "suffuse/Runtime.h"
#include "suffuse/c_api.h"

#include <gtest/gtest.h>
#include <malloc.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <thread>

using namespace suffuse;
using runtime::Program;

constexpr std::string_view dotProduct = R"(dist.mesh @mesh = <["h" = 2]>
func.func @main(%x: tensor<3xf32> {dist.layout = #dist.layout<@mesh, [{"h"}]>}) -> tensor<f32> {
  %w = graph.weight "w" : tensor<3xf32>
  %terms = arith.mulf %x, %w : tensor<3xf32>
  %sum = graph.reduce sum %terms dims [0] : tensor<3xf32> -> tensor<f32>
  return %sum : tensor<f32>
})";
constexpr std::array<float, 3> weights = {1, 10, 100};

static Program load(const CompileOptions &options = {}) {
  Program program =
      Program::fromBytes(compile(dotProduct, options).bundle, {.threads = 1});
  program.setWeights(
      {{program.getWeights()[0], std::as_bytes(std::span(weights))}});
  return program;
}

static float run(Program &program, float first) {
  std::array<float, 3> x = {first, 2, 3};
  float sum = 0;
  program.run({std::as_bytes(std::span(x))},
              {std::as_writable_bytes(std::span(&sum, 1))});
  return sum;
}

TEST(Api, GivesDiagnosticsAsValuesAndPrintsNothing) {
  constexpr std::string_view source = R"(func.func @main() -> tensor<3xf32> {
  %a = graph.weight "w" : tensor<3xf32>
  %b = graph.weight "w" : tensor<4xf32>
  return %a : tensor<3xf32>
})";
  testing::internal::CaptureStderr();
  std::vector<Diagnostic> diagnostics;
  try {
    compile(source, {.sourceName = "m.mlir"});
  } catch (const CompileError &error) {
    diagnostics = error.diagnostics;
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  std::vector<Diagnostic> expected = {
      {false, "m.mlir", 3, 8, "weight \"w\" has two shapes"},
      {true, "m.mlir", 2, 8, "here it is 'tensor<3xf32>'"}};
  EXPECT_EQ(diagnostics, expected);
}

TEST(Api, RunsTheBackwardPassOfEachCallInAnyOrder) {
  constexpr std::string_view source = R"(dist.mesh @mesh = <["h" = 2]>
!x = tensor<3xf32>
func.func @main(%x: !x {dist.layout = #dist.layout<@mesh, [{"h"}]>}, %g: !x {grad.backward})
    -> (!x, !x {grad.backward}) {
  %y = arith.mulf %x, %x : !x
  %dx = grad.vjp(%y : !x) by(%g) for(%x : !x)
  return %y, %dx : !x, !x
})";
  using Floats = std::array<float, 3>;
  Program program = Program::fromBytes(compile(source).bundle, {.threads = 1});
  ASSERT_EQ(program.getCotangents().size(), 1U);
  Floats result{};
  std::span<std::byte> output = std::as_writable_bytes(std::span(result));
  auto save = [&](const Floats &x) {
    return program.run({std::as_bytes(std::span(x))}, {output}).saved;
  };
  auto pullBack = [&](Program &owner, const runtime::Saved &saved) {
    owner.runBackward(saved, {std::as_bytes(std::span(weights))}, {output});
    return result;
  };
  auto first = save({1, 2, 3}), second = save({4, 5, 6});
  EXPECT_EQ(pullBack(program, *first), (Floats{2, 40, 600}));
  EXPECT_EQ(pullBack(program, *second), (Floats{8, 100, 1200}));
  EXPECT_EQ(pullBack(program, *first), (Floats{2, 40, 600}));
  Program other = load();
  EXPECT_THROW(pullBack(other, *first), Error);
}

TEST(Api, CompilesAndRunsOnSeveralThreadsAtOnce) {
  Program shared = load();
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int index = 0; index < 4; ++index)
    threads.emplace_back([&shared, index] {
      for (int round = 0; round < 3; ++round) {
        Program own = load({.mesh = "h=" + std::to_string(index + 1)});
        EXPECT_EQ(run(own, index), 320 + index);
        EXPECT_EQ(run(shared, index), 320 + index);
        EXPECT_THROW(compile("nonsense"), CompileError);
      }
    });
}

TEST(Api, LeavesTheHostsSignalsAlone) {
  Program program = load();
  EXPECT_EQ(run(program, 1), 321);
  for (int number : {SIGINT, SIGTERM, SIGUSR1}) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    EXPECT_TRUE(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN)
        << number;
  }
}

TEST(Api, RefusesACallFromItsOwnCallback) {
  Program program = load();
  std::array<float, 4> memory = {};
  std::span<float> all(memory);
  auto callAgain = [&](int64_t, int64_t) { return run(program, 1) > 0; };
  EXPECT_THROW(program.run({std::as_bytes(all.first(3))},
                           {std::as_writable_bytes(all.last(1))},
                           {.progress = callAgain}),
               Error);
  EXPECT_EQ(run(program, 1), 321);
}

TEST(Api, RefusesACallFromAForkedProcess) {
  Program program = load();
  pid_t child = fork();
  if (child == 0) {
    try {
      Program inherited = std::move(program);
      run(inherited, 1);
    } catch (const Error &) {
      _exit(0);
    }
    _exit(1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(run(program, 1), 321);
}

TEST(Api, CompilesALongChainFromAThreadWithASmallStack) {
  std::string source = "!t = tensor<4xf32>\nfunc.func @main(%v0: !t) -> !t {\n";
  for (int i = 0; i < 2048; ++i)
    source += "%v" + std::to_string(i + 1) + " = arith.addf %v" +
              std::to_string(i) + ", %v0 : !t\n";
  source += "return %v2048 : !t }";
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 256 << 10);
  auto compileText = [](void *text) -> void * {
    EXPECT_NO_THROW(compile(*static_cast<std::string *>(text)));
    return nullptr;
  };
  pthread_t thread;
  ASSERT_EQ(pthread_create(&thread, &attributes, compileText, &source), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

static int64_t countEntries(const char *folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

TEST(Api, LeaksNothingInAThousandCycles) {
  auto cycle = [](int times) {
    for (int i = 0; i < times; ++i) {
      Program program = load();
      ASSERT_EQ(run(program, i), 320 + i);
    }
    // A thread stays listed for a moment after it is joined.
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
  };
  // What the libraries keep for good, they make in the first few.
  cycle(20);
  int64_t files = countEntries("/proc/self/fd");
  int64_t threads = countEntries("/proc/self/task");
  int64_t mappings = countEntries("/proc/self/map_files");
  size_t bytes = mallinfo2().uordblks;
  constexpr int cycles = 1000;
  cycle(cycles);
  EXPECT_EQ(countEntries("/proc/self/fd"), files);
  EXPECT_EQ(countEntries("/proc/self/task"), threads);
  EXPECT_EQ(countEntries("/proc/self/map_files"), mappings);
  // The allocator's caches vary. A leak would take 32 bytes a cycle or more.
  EXPECT_LT(mallinfo2().uordblks, bytes + 32 * cycles);
}

static std::string take(SuffuseError *error) {
  std::string message = error ? suffuseErrorGetMessage(error) : "";
  suffuseErrorDestroy(error);
  return message;
}

TEST(CApi, GivesDiagnostics) {
  SuffuseBundle *bundle = nullptr;
  SuffuseCompileOptions options{.size = sizeof options, .sourceName = "m.mlir"};
  SuffuseError *error = suffuseCompile("\n  nonsense", 11, &options, &bundle);
  ASSERT_TRUE(error && !bundle);
  size_t count = 0;
  const SuffuseDiagnostic *first = suffuseErrorGetDiagnostics(error, &count);
  ASSERT_EQ(count, 1);
  EXPECT_STREQ(first->file, "m.mlir");
  EXPECT_EQ(first->line, 2);
  EXPECT_TRUE(take(error).starts_with("m.mlir:2:3: error: "));

  EXPECT_EQ(take(suffuseCompile(nullptr, 0, nullptr, &bundle)),
            "source is NULL");
  options.size = 0;
  EXPECT_TRUE(take(suffuseCompile("", 0, &options, &bundle))
                  .starts_with("the options' size is 0"));
}

TEST(CApi, RunsOnTheCallersBuffers) {
  std::vector<uint8_t> bundle = compile(dotProduct).bundle;
  SuffuseProgram *program = nullptr;
  ASSERT_EQ(take(suffuseProgramFromBytes(bundle.data(), bundle.size(), nullptr,
                                         &program)),
            "");
  size_t count = 0;
  const SuffusePort *port =
      suffuseProgramGetPorts(program, SuffuseWeights, &count);
  ASSERT_EQ(count, 1);
  EXPECT_STREQ(port->name, "w");
  EXPECT_TRUE(port->dtype == SuffuseF32 && port->rank == 1 &&
              port->shape[0] == 3);

  std::array<float, 3> x = {1, 2, 3};
  float sum = 0;
  SuffuseTensor input{x.data(), port->bytes}, output{&sum, sizeof sum};
  EXPECT_EQ(take(suffuseProgramRun(program, &input, 1, &output, 1, nullptr)),
            "the program's weights have not been loaded");
  EXPECT_EQ(take(suffuseProgramSetWeights(program, &input, 1)), "");
  EXPECT_EQ(take(suffuseProgramRun(program, &input, 1, &output, 1, nullptr)),
            "");
  EXPECT_EQ(sum, 14);

  SuffuseCallOptions options{
      .size = sizeof options,
      .progress = [](void *, int64_t, int64_t) { return false; }};
  EXPECT_EQ(take(suffuseProgramRun(program, &input, 1, &output, 1, &options)),
            "the call was cancelled");
  suffuseProgramDestroy(program);
}
