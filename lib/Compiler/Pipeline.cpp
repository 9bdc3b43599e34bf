//===- Pipeline.cpp - The phases, in order --------------------------------===//

#include "lib/Compiler/Pipeline.h"
#include "dialects/Sampler/Sampler.h"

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

/// Between a recent GPU's multiply-adds in f32 and those on its tensor cores.
static constexpr double gpuWorkRate = 5e13;

std::optional<Phase> suffuse::findPhase(StringRef name) {
  const auto *found = llvm::find(phaseNames, name);
  if (found == phaseNames.end())
    return std::nullopt;
  return static_cast<Phase>(found - phaseNames.begin());
}

static void addSimplify(OpPassManager &passes) {
  passes.addPass(createCanonicalizerPass());
  passes.addPass(createHoistPass());
  passes.addPass(createCSEPass());
}

static void addPhase(OpPassManager &passes, Phase phase,
                     const PipelineOptions &options) {
  InferPassOptions infer = options.infer;
  if (options.isCuda)
    infer.workRate = gpuWorkRate;
  switch (phase) {
  case Phase::Expand:
    passes.addPass(createCheckInputPass());
    passes.addPass(createResizeMeshPass({options.meshSizes}));
    passes.addPass(createCheckStagesPass());
    passes.addPass(createExpandPass());
    break;
  case Phase::Simplify:
    addSimplify(passes);
    break;
  case Phase::Infer:
    passes.addPass(createMarkStagesPass());
    passes.addPass(createStreamStagesPass());
    passes.addPass(createInferPass(infer));
    break;
  case Phase::Collect:
    passes.addPass(createCollectPass());
    passes.addPass(createPlaceStagesPass());
    passes.addPass(createWavefrontPass());
    passes.addPass(createMergeCollectivesPass());
    break;
  case Phase::Localise:
    passes.addPass(createLocalisePass());
    passes.addPass(createSplitInteriorsPass({infer.links, infer.workRate}));
    passes.addPass(createDecomposePass());
    passes.addPass(
        createFitLibrariesPass({.narrowProducts = options.isCuda,
                                .symmetricPadding = options.isCuda}));
    addSimplify(passes);
    break;
  // From here on a fold would lose an op's memory order.
  case Phase::Order:
    passes.addPass(createOrderPass({.filtersChannelsLast = options.isCuda}));
    break;
  case Phase::Fuse:
    passes.addPass(options.isCuda
                       ? createFuseBiasesPass()
                       : createTileProductsPass({options.vectorBits}));
    passes.addPass(createSplitReductionsPass());
    passes.addPass(createOutlinePreparePass());
    passes.addPass(createFusePass({.byLocation = options.unfused}));
    break;
  case Phase::Plan:
    passes.addPass(createStartEarlyPass());
    passes.addPass(createAssignBuffersPass());
    passes.addPass(createCSEPass());
    passes.addPass(createWaitLatePass());
    passes.addPass(createVerifyExchangesPass());
    break;
  case Phase::Emit:
    passes.addPass(createEmitTablesPass());
    passes.addPass(options.isCuda ? createEmitCudaPass()
                                  : createEmitCpuPass({options.vectorBits}));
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
                  dist::DistDialect, graph::GraphDialect, plan::PlanDialect,
                  sampler::SamplerDialect>();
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
                                llvm::cl::desc("As for dist-infer")};
  Option<Phase> until{*this, "until", llvm::cl::init(Phase::Emit),
                      llvm::cl::desc("The last phase to run")};

  CommandLineOptions() {
    for (auto [phase, name] : llvm::enumerate(phaseNames))
      until.getParser().addLiteralOption(name, static_cast<Phase>(phase), "");
  }

  PipelineOptions get() const {
    return {SmallVector<std::string>(mesh.begin(), mesh.end()),
            cuda,
            vectorBits,
            until,
            {.strict = strict,
             .autoLayout = autoLayout,
             .links = {links.begin(), links.end()}}};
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
          addPhase(passes, phase, options.get());
        });
  PassPipelineRegistration<CommandLineOptions>(
      "suffuse-pipeline", "All phases, or those up to 'until'",
      [](OpPassManager &passes, const CommandLineOptions &options) {
        buildPipeline(passes, options.get());
      });
}
