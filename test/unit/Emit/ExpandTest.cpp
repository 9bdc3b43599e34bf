//===- ExpandTest.cpp - What is expanded, and what that leaves ------------===//

#include "lib/Emit/Math/Math.h"
#include "test/unit/Emit/TestKernel.h"

#include "mlir/Parser/Parser.h"

#include <gtest/gtest.h>

using namespace mlir;

namespace suffuse {
namespace {

TEST(ExpandTest, LeavesWhatTargetsDoThemselves) {
  auto module = parseSourceString<ModuleOp>(R"mlir(
    %x = arith.constant 1.0 : f32
    %i = arith.constant 1 : i32
    %tensor = arith.constant dense<1.0> : tensor<4xf32>
    %0 = math.sqrt %x : f32
    %1 = math.exp %tensor : tensor<4xf32>
    %2 = arith.truncf %x : f32 to f16
    %3 = arith.truncf %x toward_zero : f32 to bf16
    %4 = arith.extf %x : f32 to f64
    %5 = arith.sitofp %i : i32 to f32
  )mlir",
                                            &getTestContext());
  ASSERT_TRUE(module);
  module->walk([](Operation *op) {
    EXPECT_FALSE(needsExpansion(op)) << op->getName().getStringRef().str();
  });
}

TEST(ExpandTest, NamesItsFunctions) {
  MLIRContext *context = &getTestContext();
  EXPECT_TRUE(isExpandable(OperationName("math.erf", context)));
  EXPECT_FALSE(isExpandable(OperationName("math.atan2", context)));
  EXPECT_FALSE(isExpandable(OperationName("arith.remf", context)));
}

bool hasCall(StringRef assembly) {
  return assembly.contains("\tcall") || assembly.contains("\tbl\t");
}

TEST(ExpandTest, OtherFunctionsCallLibm) {
  Type f32 = Float32Type::get(&getTestContext());
  TestKernel kernel = TestKernel::ofOp("math.atan", f32, 1, f32, 1);
  EXPECT_TRUE(hasCall(kernel.getAssembly("x86_64-linux-gnu", "haswell")));
  EXPECT_TRUE(hasCall(kernel.getAssembly("aarch64-linux-gnu", "generic")));
}

void expectNoCalls(const TestKernel &kernel, StringRef name) {
  const std::pair<const char *, const char *> targets[] = {
      {"x86_64-linux-gnu", "haswell"},
      {"aarch64-linux-gnu", "generic"},
      {"nvptx64-nvidia-cuda", "sm_70"}};
  for (auto [triple, cpu] : targets)
    EXPECT_FALSE(hasCall(kernel.getAssembly(triple, cpu)))
        << name.str() << " on " << triple;
}

TEST(ExpandTest, FunctionsCallNothing) {
  Builder builder(&getTestContext());
  for (RegisteredOperationName op :
       getTestContext().getRegisteredOperationsByDialect("math")) {
    if (!isExpandable(op))
      continue;
    StringRef name = op.getStringRef();
    int operandCount = op.hasTrait<OpTrait::OneOperand>() ? 1 : 2;
    for (Type type : {builder.getBF16Type(), builder.getF64Type()})
      expectNoCalls(TestKernel::ofOp(name, type, operandCount, type, 4), name);
  }
}

TEST(ExpandTest, ConversionsCallNothing) {
  Builder builder(&getTestContext());
  Type bf16 = builder.getBF16Type();
  const std::tuple<StringRef, Type, Type> conversions[] = {
      {"arith.extf", bf16, builder.getF64Type()},
      {"arith.truncf", builder.getF32Type(), bf16},
      {"arith.truncf", builder.getF64Type(), bf16},
      {"arith.truncf", builder.getF64Type(), builder.getF16Type()},
      {"arith.sitofp", builder.getI64Type(), bf16},
      {"arith.uitofp", builder.getI1Type(), bf16}};
  for (auto [name, source, target] : conversions)
    for (int lanes : {1, 8})
      expectNoCalls(TestKernel::ofOp(name, source, 1, target, lanes), name);
}

} // namespace
} // namespace suffuse
