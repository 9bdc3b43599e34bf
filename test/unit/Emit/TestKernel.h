//===- TestKernel.h - Compiles and runs one elementwise function ----------===//

#ifndef SUFFUSE_TEST_UNIT_EMIT_TESTKERNEL_H
#define SUFFUSE_TEST_UNIT_EMIT_TESTKERNEL_H

#include "mlir/ExecutionEngine/ExecutionEngine.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"

#include <random>
#include <string>
#include <vector>

namespace suffuse {

/// A context with the dialects that a `TestKernel` needs.
mlir::MLIRContext &getTestContext();

/// Gives the same numbers in every run, so that a failure repeats.
inline std::mt19937_64 getSeededGenerator() {
  return std::mt19937_64(1); // NOLINT(bugprone-random-generator-seed)
}

/// A function of scalars or vectors, with its math expanded.
class TestKernel {
public:
  using Body = llvm::function_ref<mlir::Value(mlir::OpBuilder &, mlir::Location,
                                              mlir::ValueRange)>;

  /// The operands are scalars if `lanes` is 1, and vectors otherwise.
  TestKernel(mlir::Type operandType, int operandCount, int lanes, Body body);

  /// One op, such as "math.exp".
  static TestKernel ofOp(llvm::StringRef name, mlir::Type operandType,
                         int operandCount, mlir::Type resultType, int lanes);

  /// Applies the function on this machine to each element of the operands.
  template <typename Result, typename Operand>
  std::vector<Result> run(std::vector<std::vector<Operand>> operands) {
    size_t count = operands.front().size();
    std::vector<Result> results(llvm::alignTo(count, lanes));
    for (std::vector<Operand> &operand : operands)
      operand.resize(results.size());

    Entry entry = getEntry();
    std::vector<void *> addresses(operands.size());
    for (size_t start = 0; start < count; start += lanes) {
      for (size_t i = 0; i < operands.size(); ++i)
        addresses[i] = &operands[i][start];
      entry(&results[start], addresses.data());
    }
    results.resize(count);
    return results;
  }

  std::string getAssembly(llvm::StringRef triple, llvm::StringRef cpu) const;

private:
  using Entry = void (*)(void *result, void **operands);
  Entry getEntry();

  int lanes;
  mlir::OwningOpRef<mlir::ModuleOp> module;
  std::unique_ptr<mlir::ExecutionEngine> engine;
};

} // namespace suffuse

#endif // SUFFUSE_TEST_UNIT_EMIT_TESTKERNEL_H
