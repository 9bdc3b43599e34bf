//===- ForeignOpTest.cpp - An op of another dialect, with two results -----===//
//
// No phase names this op, so it gets through them by its interfaces alone.
// CONTRIBUTING.md walks through it.
//
//===----------------------------------------------------------------------===//

#include "lib/Bundle/Format.h"
#include "lib/Compiler/Pipeline.h"
#include "lib/Emit/Backend.h"
#include "lib/Expand/Vectorise/BatchBuilder.h"
#include "lib/Infer/RuleBuilder.h"
#include "lib/Localise/LocalOps.h"
#include "lib/Order/OrderChooser.h"
#include "lib/Plan/CallBuilder.h"
#include "suffuse/Runtime.h"

#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

using namespace suffuse;

namespace {
/// For y = x @ w: takes dy, x and w, and gives dx = dy @ w^T and dw = x^T @ dy.
template <typename OpTy, template <typename> class... Interfaces>
// NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): as MLIR's ops.
struct Gradients
    : Op<OpTy, OpTrait::ZeroRegions, OpTrait::NResults<2>::Impl,
         OpTrait::NOperands<3>::Impl, graph::Product,
         ConditionallySpeculatable::Trait, OpTrait::AlwaysSpeculatableImplTrait,
         MemoryEffectOpInterface::Trait, Interfaces...> {
  using Gradients::Op::Op;

  static ArrayRef<StringRef> getAttributeNames() { return {}; }
  void getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &) {}

  /// It takes one example at a time.
  SmallVector<Value> buildBatched(BatchBuilder &) { return {}; }

  void describeRule(RuleBuilder &rule) {
    RuleTensor *dy = rule.operand(0), *x = rule.operand(1),
               *w = rule.operand(2);
    RuleTensor *dx = rule.result(0), *dw = rule.result(1);
    int64_t m = x->shape[0], k = x->shape[1], n = w->shape[1];
    rule.add({m, Factor::Reduced}, {{dy, 0}, {x, 0}, {dx, 0}});
    rule.add({n, Factor::Reduced}, {{dy, 1}, {w, 1}, {dw, 1}});
    rule.add({k}, {{x, 1}, {w, 0}, {dx, 1}, {dw, 0}});
    rule.setProduct(2.0 * static_cast<double>(m * k * n));
  }

  SmallVector<Value> buildLocal(LocalOpBuilder &local) {
    if (present(local.operands).size() == 3)
      return local.shrink(*this);
    SmallVector<Value> zeros;
    for (auto [index, type] : llvm::enumerate(local.types))
      zeros.push_back(type ? local.fill(graph::Reduction::Sum, index)
                           : Value());
    return zeros;
  }
  bool dependsOnPosition(const dist::MeshInfo &) { return false; }

  void chooseOrders(OrderChooser &chooser) { chooser.requireRowMajor(*this); }

  void buildCall(CallBuilder &builder) {
    auto plain = [](Value value) {
      return CallBuilder::Operand(value, prepend(1, shapeOf(value)),
                                  {countOf(value), shapeOf(value)[1], 1});
    };
    auto transposed = [](Value value) {
      return CallBuilder::Operand(value,
                                  {1, shapeOf(value)[1], shapeOf(value)[0]},
                                  {countOf(value), 1, shapeOf(value)[1]});
    };
    Operation *op = *this;
    Value dy = op->getOperand(0), x = op->getOperand(1), w = op->getOperand(2);
    builder.call("matmul", {plain(dy), transposed(w)}, plain(op->getResult(0)));
    builder.call("matmul", {transposed(x), plain(dy)}, plain(op->getResult(1)));
  }
};

struct GradientsOp
    : Gradients<GradientsOp, BatchingOpInterface::Trait,
                ShardingRuleOpInterface::Trait, LocalFormOpInterface::Trait,
                MemoryOrderOpInterface::Trait, LibraryCallOpInterface::Trait> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(GradientsOp)
  using Gradients::Gradients;
  static StringRef getOperationName() { return "test.gradients"; }
};

struct UnsplitOp : Gradients<UnsplitOp, ShardingRuleOpInterface::Trait> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(UnsplitOp)
  using Gradients::Gradients;
  static StringRef getOperationName() { return "test.unsplit"; }
};

struct UnorderedOp : Gradients<UnorderedOp, ShardingRuleOpInterface::Trait,
                               LocalFormOpInterface::Trait> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(UnorderedOp)
  using Gradients::Gradients;
  static StringRef getOperationName() { return "test.unordered"; }
};

struct UncalledOp
    : Gradients<UncalledOp, ShardingRuleOpInterface::Trait,
                LocalFormOpInterface::Trait, MemoryOrderOpInterface::Trait> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(UncalledOp)
  using Gradients::Gradients;
  static StringRef getOperationName() { return "test.uncalled"; }
};

struct TestDialect : Dialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(TestDialect)
  explicit TestDialect(MLIRContext *context)
      : Dialect(getDialectNamespace(), context, TypeID::get<TestDialect>()) {
    addOperations<GradientsOp, UnsplitOp, UnorderedOp, UncalledOp>();
  }
  static StringRef getDialectNamespace() { return "test"; }
};

/// The axes that split each of the three factors.
struct Split {
  std::string_view m, k, n;
  std::string_view element = "f32", op = "gradients";
};

struct Compiled {
  std::vector<uint8_t> bundle;
  std::string errors;
};
} // namespace

constexpr int64_t m = 5, k = 7, n = 2;

static Compiled compile(const Split &split) {
  auto convert = [&](const char *op, const char *from, const char *to,
                     const char *type) {
    bool isNarrowing = op == std::string_view("truncf");
    std::string wide = fmt::format("tensor<{}xf32>", type);
    std::string narrow = fmt::format("tensor<{}x{}>", type, split.element);
    if (wide == narrow)
      return fmt::format("%{} = graph.reshape %{} : {} -> {}", to, from, wide,
                         wide);
    return fmt::format("%{} = arith.{} %{} : {} to {}", to, op, from,
                       isNarrowing ? wide : narrow,
                       isNarrowing ? narrow : wide);
  };
  std::string text = fmt::format(
      R"(
    dist.mesh @mesh = <["a" = 3, "b" = 2]>
    func.func @main(
        %a: tensor<5x2xf32> {{dist.layout = #dist.layout<@mesh, [{{{0}}}, {{{2}}}]>}},
        %b: tensor<5x7xf32> {{dist.layout = #dist.layout<@mesh, [{{{0}}}, {{{1}}}]>}},
        %c: tensor<7x2xf32> {{dist.layout = #dist.layout<@mesh, [{{{1}}}, {{{2}}}]>}})
        -> (tensor<5x7xf32>, tensor<7x2xf32>) {{
      {5} {6} {7}
      %dx, %dw = "test.{4}"(%dy, %x, %w)
          : (tensor<5x2x{3}>, tensor<5x7x{3}>, tensor<7x2x{3}>)
          -> (tensor<5x7x{3}>, tensor<7x2x{3}>)
      {8} {9}
      return %d, %e : tensor<5x7xf32>, tensor<7x2xf32>
    }})",
      split.m, split.k, split.n, split.element, split.op,
      convert("truncf", "a", "dy", "5x2"), convert("truncf", "b", "x", "5x7"),
      convert("truncf", "c", "w", "7x2"), convert("extf", "dx", "d", "5x7"),
      convert("extf", "dw", "e", "7x2"));

  DialectRegistry registry;
  registerDialects(registry);
  registry.insert<TestDialect>();
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  Compiled compiled;
  ScopedDiagnosticHandler handler(&context, [&](mlir::Diagnostic &diagnostic) {
    compiled.errors += diagnostic.str();
  });
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(text, &context);
  PassManager passes(&context);
  buildPipeline(passes, {});
  if (module && succeeded(passes.run(*module)))
    if (FailureOr<fb::BundleT> bundle = makeBundle(*module); succeeded(bundle))
      compiled.bundle = encodeBundle(*bundle);
  return compiled;
}

/// Small integers, whose sums bf16 holds exactly.
static std::vector<float> makeMatrix(int64_t count, int64_t period) {
  std::vector<float> elements(count);
  for (int64_t i = 0; i < count; ++i)
    elements[i] = static_cast<float>(i * 5 % period - 3);
  return elements;
}

static void expectRight(const Split &split) {
  SCOPED_TRACE(fmt::format("m {} k {} n {} in {}", split.m, split.k, split.n,
                           split.element));
  const std::vector<float> dy = makeMatrix(m * n, 7), x = makeMatrix(m * k, 9),
                           w = makeMatrix(k * n, 8);
  std::vector<float> dx(m * k), dw(k * n), wantedDx = dx, wantedDw = dw;
  for (int64_t row = 0; row < m; ++row) {
    for (int64_t inner = 0; inner < k; ++inner) {
      for (int64_t column = 0; column < n; ++column) {
        float gradient = dy[row * n + column];
        wantedDx[row * k + inner] += gradient * w[inner * n + column];
        wantedDw[inner * n + column] += gradient * x[row * k + inner];
      }
    }
  }

  auto [bundle, errors] = compile(split);
  ASSERT_EQ(errors, "");
  runtime::Program::fromBytes(bundle, {.threads = 1})
      .run({std::as_bytes(std::span(dy)), std::as_bytes(std::span(x)),
            std::as_bytes(std::span(w))},
           {std::as_writable_bytes(std::span(dx)),
            std::as_writable_bytes(std::span(dw))});
  EXPECT_EQ(dx, wantedDx);
  EXPECT_EQ(dw, wantedDw);
}

// Along "a", a rank is left without any of n.
TEST(ForeignOp, BothResultsAreRightHoweverItIsSplit) {
  std::string_view a = R"("a")", b = R"("b")";
  for (std::string_view element : {"f32", "bf16"}) {
    for (Split split : std::initializer_list<Split>{
             {}, {a}, {"", a}, {"", "", a}, {a, "", b}, {b, a}, {"", b, a}}) {
      split.element = element;
      expectRight(split);
    }
  }
}

TEST(ForeignOp, EachPhaseNamesWhatIsMissing) {
  EXPECT_EQ(compile({.op = "unsplit"}).errors,
            "'test.unsplit' op has no local form");
  EXPECT_EQ(compile({.op = "unordered"}).errors,
            "'test.unordered' op has no rule for its memory order");
  EXPECT_NE(compile({.op = "uncalled"}).errors.find("'test.uncalled' op"),
            std::string::npos);
}
