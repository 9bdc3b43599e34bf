//===- Pipeline.h - The phases, in order ----------------------------------===//

#ifndef SUFFUSE_LIB_COMPILER_PIPELINE_H
#define SUFFUSE_LIB_COMPILER_PIPELINE_H

#include "lib/Passes.h"
#include "mlir/Pass/PassOptions.h"

namespace suffuse {

enum class Phase {
  Expand,
  Simplify,
  Infer,
  Collect,
  Localise,
  Order,
  Fuse,
  Plan,
  Emit
};

inline constexpr std::array<StringLiteral, 9> phaseNames = {
    "expand", "simplify", "infer", "collect", "localise",
    "order",  "fuse",     "plan",  "emit"};

std::optional<Phase> findPhase(StringRef name);

struct PipelineOptions {
  /// Entries such as "h=4".
  SmallVector<std::string> meshSizes;
  /// Entries such as "h=1e-6:1e9".
  SmallVector<std::string> links;
  Phase last = Phase::Emit;
  QuantizePassOptions quantize;
  InferPassOptions infer;
  /// As for `grad-split-passes`.
  double recomputed = 0;
  bool unfused = false;
};

/// Adds each phase and then its verifier. They are the same for every target.
void buildPipeline(OpPassManager &passes, const PipelineOptions &options);

/// The dialects that input may use and passes create, with their ops' models.
void registerDialects(DialectRegistry &registry);
/// Each pass, each phase as `--suffuse-<phase>`, and `--suffuse-pipeline`.
void registerPasses();

/// `options`, with the least recomputation, price of memory and pooling at
/// which no rank needs more than `limit` bytes for its arenas, its weights and
/// what it saves. Reports an error if there are none.
FailureOr<PipelineOptions> fitMemory(ModuleOp input, PipelineOptions options,
                                     int64_t limit);

} // namespace suffuse

#endif // SUFFUSE_LIB_COMPILER_PIPELINE_H
