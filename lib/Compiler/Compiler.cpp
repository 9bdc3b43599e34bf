//===- Compiler.cpp - From IR text to a bundle ----------------------------===//

#include "suffuse/Compiler.h"
#include "lib/Bundle/Format.h"
#include "lib/Compiler/DeepStack.h"
#include "lib/Compiler/Pipeline.h"
#include "lib/Compiler/Source.h"
#include "lib/Emit/Backend.h"
#include "lib/Report/Report.h"

#include "mlir/Pass/PassManager.h"

#include <fmt/format.h>

using namespace suffuse;

namespace {
/// Each step throws if it fails.
class Compilation {
public:
  Compilation(std::string_view text, const CompileOptions &options)
      : source(text, options.sourceName), module(source.getModule()),
        nowhere(UnknownLoc::get(module.getContext())) {
    setTarget(options.target);
    setNumerics(options.precision, options.exact);
    if (!options.mesh.empty())
      for (StringRef entry : llvm::split(options.mesh, ','))
        pipeline.meshSizes.push_back(entry.str());
    pipeline.quantize = {
        options.quantize, llvm::to_vector(options.quantizedWeights),
        options.precision.ends_with('8') ? options.precision : ""};
    pipeline.infer.strict = options.strict;
    pipeline.infer.autoLayout = options.autoLayout;
    for (const Link &link : options.links)
      pipeline.links.push_back(
          fmt::format("{}={}:{}", link.axis, link.latency, link.bandwidth));
    if (options.strict && graph::isExact(module))
      checkStrictnessAsWritten();
    if (options.memoryLimit)
      pipeline = source.take(fitMemory(module, pipeline, *options.memoryLimit));
    // Only now, so that the layouts are those of the fused program.
    pipeline.unfused = options.unfused;
  }

  std::string printAfter(StringRef name) {
    std::optional<Phase> phase = findPhase(name);
    if (!phase && name != "input")
      refuse("unknown phase '" + name + "': expected input, " +
             llvm::join(phaseNames, ", "));
    if (phase)
      runUntil(*phase);
    std::string text;
    llvm::raw_string_ostream stream(text);
    module.print(stream);
    return text;
  }

  void checkBatch() {
    runUntil(Phase::Simplify);
    PassManager passes(module.getContext());
    passes.addPass(createCheckBatchPass());
    source.check(passes.run(module));
  }

  fb::BundleT compile() {
    runUntil(Phase::Emit);
    return source.take(makeBundle(module));
  }

private:
  void refuse(const Twine &message) {
    // A diagnostic is reported when its statement ends.
    emitError(nowhere, message);
    source.check(failure());
  }

  void runUntil(Phase last) {
    pipeline.last = last;
    PassManager passes(module.getContext());
    buildPipeline(passes, pipeline);
    source.check(passes.run(module));
  }

  void setNumerics(StringRef precision, bool exact) {
    if (!llvm::is_contained({"f32", "tf32", "fp8", "int8"}, precision))
      refuse("unknown precision '" + precision +
             "': expected f32, tf32, fp8 or int8");
    auto given = graph::NumericsAttr::of(module);
    auto wanted = graph::NumericsAttr::get(
        module.getContext(), given.getWinograd(), given.getSkipRounding(),
        given.getFastSigmoid(), given.getTf32() || precision == "tf32",
        given.getExact() || exact);
    if (wanted != given)
      module->setAttr(graph::numericsAttrName, wanted);
  }

  /// The reshards that exactness adds are none of the program's doing.
  void checkStrictnessAsWritten() {
    OwningOpRef<ModuleOp> inexact = module.clone();
    inexact.get()->removeAttr(graph::numericsAttrName);
    pipeline.last = Phase::Infer;
    PassManager passes(module.getContext());
    buildPipeline(passes, pipeline);
    source.check(passes.run(*inexact));
  }

  void setTarget(std::string name) {
    if (name == "cuda")
      name += ":" + Gpu::findInstalledArchitecture().str();
    MLIRContext *context = module.getContext();
    context->loadDialect<graph::GraphDialect>();
    auto target = graph::TargetAttr::getChecked(
        [&] { return emitError(nowhere); }, context, StringRef(name), 128U,
        false, false, false);
    source.check(success(target != nullptr));
    Backend backend = source.take(Backend::get(target, nowhere));
    const Processor &processor = backend.processor;
    module->setAttr(
        graph::targetAttrName,
        graph::TargetAttr::get(context, name, processor.getVectorBits(),
                               processor.hasBf16Dots(), processor.hasInt8Dots(),
                               processor.hasBf16Tiles()));
  }

  Source source;
  ModuleOp module;
  Location nowhere;
  PipelineOptions pipeline;
};
} // namespace

CompileResult suffuse::compile(std::string_view source,
                               const CompileOptions &options) {
  fb::BundleT bundle;
  runOnDeepStack([&] { bundle = Compilation(source, options).compile(); });
  validateBundle(bundle);
  CallCost cost = countCall(bundle);
  return {encodeBundle(bundle), makeReport(bundle, cost),
          explain(bundle, cost)};
}

std::string suffuse::printAfter(std::string_view source, std::string_view phase,
                                const CompileOptions &options) {
  std::string text;
  runOnDeepStack(
      [&] { text = Compilation(source, options).printAfter(phase); });
  return text;
}

void suffuse::checkBatch(std::string_view source) {
  runOnDeepStack([&] { Compilation(source, {}).checkBatch(); });
}
