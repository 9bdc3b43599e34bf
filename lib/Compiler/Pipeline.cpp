//===- Pipeline.cpp - The phases, in order --------------------------------===//

#include "lib/Compiler/Pipeline.h"
#include "dialects/Sampler/Sampler.h"
#include "lib/OpInterfaces.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Transforms/Passes.h"

namespace suffuse {
#define GEN_PASS_REGISTRATION
#include "lib/Passes.h.inc"
} // namespace suffuse

using namespace suffuse;

std::optional<Phase> suffuse::findPhase(StringRef name) {
  const auto *found = llvm::find(phaseNames, name);
  if (found == phaseNames.end())
    return std::nullopt;
  return static_cast<Phase>(found - phaseNames.begin());
}

static void addSimplify(OpPassManager &passes) {
  passes.addPass(createCanonicalizePass());
  passes.addPass(createHoistPass());
  passes.addPass(createCSEPass());
}

static void addPhase(OpPassManager &passes, Phase phase,
                     const PipelineOptions &options) {
  switch (phase) {
  case Phase::Expand:
    passes.addPass(createCheckInputPass());
    passes.addPass(createResizeMeshPass({options.meshSizes, options.links}));
    passes.addPass(createCheckStagesPass());
    passes.addPass(createExpandPass());
    break;
  case Phase::Simplify:
    passes.addPass(createQuantizePass(options.quantize));
    // It may move a shard's edge by a row, which a strict program has not asked
    // for.
    if (!options.infer.strict)
      passes.addPass(createFoldUpsamplingPass());
    passes.addPass(createMakeExactPass());
    addSimplify(passes);
    passes.addPass(createApproximateSigmoidsPass());
    break;
  case Phase::Infer:
    passes.addPass(createMarkStagesPass());
    passes.addPass(createStreamStagesPass());
    passes.addPass(createInferPass(options.infer));
    break;
  case Phase::Collect:
    passes.addPass(createAgreeOnBranchesPass());
    passes.addPass(createCollectPass());
    passes.addPass(createSplitPassesPass({options.recomputed}));
    passes.addPass(createBucketGradientsPass());
    passes.addPass(createPlaceStagesPass());
    passes.addPass(createWavefrontPass());
    passes.addPass(createPoolWeightsPass({options.infer.pooled}));
    passes.addPass(createMergeCollectivesPass());
    break;
  case Phase::Localise:
    passes.addPass(createExchangeBeforeNormsPass());
    passes.addPass(createLocalisePass());
    passes.addPass(createSplitInteriorsPass());
    passes.addPass(createDecomposePass());
    passes.addPass(createFitLibrariesPass());
    passes.addPass(createFitAttentionPass());
    passes.addPass(createFitGradientsPass());
    passes.addPass(createFitExactPass());
    addSimplify(passes);
    passes.addPass(createSinkWideningPass());
    break;
  // From here on a fold would lose an op's memory order.
  case Phase::Order:
    passes.addPass(createOrderPass());
    break;
  case Phase::Fuse:
    passes.addPass(createFuseBiasesPass());
    passes.addPass(createFuseActivationsPass());
    passes.addPass(createSinkConcatsPass());
    passes.addPass(createTileFilterGradsPass());
    passes.addPass(createTileProductsPass());
    passes.addPass(createSplitReductionsPass());
    passes.addPass(createOutlinePreparePass());
    passes.addPass(createJoinInPlacePass());
    passes.addPass(createFusePass({.byLocation = options.unfused}));
    break;
  case Phase::Plan:
    passes.addPass(createGroupProductsPass());
    passes.addPass(createStartEarlyPass());
    passes.addPass(createAssignBuffersPass());
    passes.addPass(createCSEPass());
    passes.addPass(createWaitLatePass());
    passes.addPass(createWorkInPlacePass());
    passes.addPass(createVerifyExchangesPass());
    break;
  case Phase::Emit:
    passes.addPass(createEmitTablesPass());
    passes.addPass(createEmitCudaPass());
    passes.addPass(createEmitCpuPass());
    passes.addPass(createLowerPass());
    break;
  }
  passes.addPass(createVerifyPass({phaseNames[static_cast<int>(phase)].str()}));
}

void suffuse::buildPipeline(OpPassManager &passes,
                            const PipelineOptions &options) {
  for (int phase = 0; phase <= static_cast<int>(options.last); ++phase)
    addPhase(passes, static_cast<Phase>(phase), options);
}

void suffuse::registerDialects(DialectRegistry &registry) {
  registry.insert<arith::ArithDialect, func::FuncDialect, LLVM::LLVMDialect,
                  math::MathDialect, memref::MemRefDialect, scf::SCFDialect,
                  tensor::TensorDialect, vector::VectorDialect,
                  dist::DistDialect, grad::GradDialect, graph::GraphDialect,
                  plan::PlanDialect, sampler::SamplerDialect>();
  registry.addExtension(+[](MLIRContext *context, graph::GraphDialect *) {
    context->loadDialect<plan::PlanDialect>();
  });
  // By then all ops that get models have been registered.
  registry.addExtension(+[](MLIRContext *context, plan::PlanDialect *) {
    context->loadDialect<dist::DistDialect, grad::GradDialect,
                         math::MathDialect>();
    for (auto attach :
         {attachBatchRules, attachShardingRules, attachLocalForms,
          attachMemoryOrders, attachIndexMaps, attachLibraryCalls})
      attach(*context);
  });
  registerBuiltinDialectTranslation(registry);
  registerGPUDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
}

namespace {
struct CommandLineOptions : PassPipelineOptions<CommandLineOptions> {
  ListOption<std::string> mesh{*this, "mesh", llvm::cl::desc("As in h=4,w=2")};
  Option<bool> cuda{*this, "cuda", llvm::cl::desc("Compile for a GPU")};
  Option<unsigned> vectorBits{*this, "vector-bits", llvm::cl::init(128),
                              llvm::cl::desc("The width of a vector register")};
  Option<bool> strict{*this, "strict", llvm::cl::desc("As for dist-infer")};
  Option<bool> autoLayout{*this, "auto-layout",
                          llvm::cl::desc("As for dist-infer")};
  ListOption<std::string> links{*this, "links",
                                llvm::cl::desc("As for dist-resize-mesh")};
  Option<std::string> quantize{*this, "quantize",
                               llvm::cl::desc("As for graph-quantize")};
  Option<double> pooled{*this, "pooled",
                        llvm::cl::desc("As for dist-pool-weights")};
  Option<Phase> until{*this, "until", llvm::cl::init(Phase::Emit),
                      llvm::cl::desc("The last phase to run")};

  CommandLineOptions() {
    for (auto [phase, name] : llvm::enumerate(phaseNames))
      until.getParser().addLiteralOption(name, static_cast<Phase>(phase), "");
  }

  PipelineOptions get() const {
    return {{mesh.begin(), mesh.end()},
            {links.begin(), links.end()},
            until,
            {.format = quantize},
            {.strict = strict, .autoLayout = autoLayout, .pooled = pooled}};
  }

  /// Without these options, the module's own target holds.
  void addTarget(OpPassManager &passes) const {
    if (cuda || vectorBits.hasValue())
      passes.addPass(createSetTargetPass({cuda ? "cuda" : "cpu", vectorBits}));
  }
};
} // namespace

void suffuse::registerPasses() {
  registerSuffusePasses();
  registerCanonicalizerPass();
  registerCSEPass();
  for (StringRef name : phaseNames)
    PassPipelineRegistration<CommandLineOptions>(
        ("suffuse-" + name).str(), ("The " + name + " phase alone").str(),
        [name](OpPassManager &passes, const CommandLineOptions &options) {
          // A phase assumes what the one before it leaves.
          Phase phase = *findPhase(name);
          if (phase > Phase::Simplify)
            passes.addPass(createVerifyPass(
                {phaseNames[static_cast<int>(phase) - 1].str()}));
          options.addTarget(passes);
          addPhase(passes, phase, options.get());
        });
  PassPipelineRegistration<CommandLineOptions>(
      "suffuse-pipeline", "All phases, or those up to 'until'",
      [](OpPassManager &passes, const CommandLineOptions &options) {
        options.addTarget(passes);
        buildPipeline(passes, options.get());
      });
}
