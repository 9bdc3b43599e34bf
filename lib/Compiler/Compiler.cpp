//===- Compiler.cpp - From IR text to a bundle ----------------------------===//

#include "suffuse/Compiler.h"
#include "lib/Bundle/Format.h"
#include "lib/Bundle/Processor.h"
#include "lib/Bundle/Report.h"
#include "lib/Compiler/Pipeline.h"
#include "lib/Emit/BundleWriter.h"
#include "lib/Emit/CodeGen.h"
#include "lib/Emit/Cuda/Gpu.h"
#include "lib/Emit/Host/Host.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/AsmParser/AsmParserState.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/SourceMgr.h"

using namespace suffuse;

/// An argument with no `graph.name` is called what the text calls it.
static void nameArguments(ModuleOp module, const AsmParserState &parsed) {
  module.walk([&](func::FuncOp function) {
    const AsmParserState::BlockDefinition *body =
        function.empty() ? nullptr : parsed.getBlockDef(&function.front());
    if (!body)
      return;
    for (auto [index, argument] : llvm::enumerate(body->arguments)) {
      const char *start = argument.loc.Start.getPointer() + 1;
      StringRef name(start, argument.loc.End.getPointer() - start);
      if (!function.getArgAttr(index, graph::nameAttrName))
        function.setArgAttr(index, graph::nameAttrName,
                            StringAttr::get(module.getContext(), name));
    }
  });
}

static OwningOpRef<ModuleOp> parse(const llvm::SourceMgr &sources,
                                   MLIRContext &context, StringRef name) {
  Location start = FileLineColLoc::get(&context, name, 1, 1);
  if (sources.getMemoryBuffer(1)->getBuffer().contains('\0')) {
    emitError(UnknownLoc::get(&context)) << name << " is not IR text in UTF-8";
    return nullptr;
  }
  Block block;
  AsmParserState parsed;
  if (failed(
          parseAsmSourceFile(sources, &block, ParserConfig(&context), &parsed)))
    return nullptr;
  auto module =
      mlir::detail::constructContainerOpForParserIfNecessary<ModuleOp>(
          &block, &context, start);
  if (module)
    nameArguments(*module, parsed);
  return module;
}

static LogicalResult addHostCode(fb::BundleT &bundle, ModuleOp module,
                                 const Processor &processor) {
  FailureOr<std::string> code =
      generateCode(getHostModule(module), processor.getMachine());
  if (failed(code) || failed(code = linkSharedObject(
                                 *code, UnknownLoc::get(module.getContext()))))
    return failure();
  bundle.host_architecture = getHostArchitecture();
  bundle.host_features = processor.getFeatures();
  bundle.host_code.assign(code->begin(), code->end());
  return success();
}

static LogicalResult addDeviceCode(fb::BundleT &bundle, ModuleOp module,
                                   const Gpu &gpu) {
  FailureOr<std::string> ptx =
      generateCode(getDeviceModule(module), gpu.getMachine());
  FailureOr<std::string> cubin;
  if (failed(ptx) ||
      failed(cubin = gpu.assemble(*ptx, UnknownLoc::get(module.getContext()))))
    return failure();
  bundle.device_architecture = gpu.getArchitecture();
  bundle.ptx = *ptx;
  bundle.cubin.assign(cubin->begin(), cubin->end());
  return success();
}

static FailureOr<fb::BundleT> compileModule(ModuleOp module,
                                            const CompileOptions &options) {
  Location nowhere = UnknownLoc::get(module.getContext());
  auto [target, variant] = StringRef(options.target).split(':');
  bool isCuda = target == "cuda";
  if (!isCuda && target != "cpu")
    return emitError(nowhere, "unknown target '")
           << options.target << "': expected cpu or cuda";
  FailureOr<Gpu> gpu;
  FailureOr<Processor> processor = isCuda ? Processor::getPortable(nowhere)
                                          : Processor::get(variant, nowhere);
  if (failed(processor) || (isCuda && failed(gpu = Gpu::get(variant, nowhere))))
    return failure();

  PipelineOptions pipeline{.isCuda = isCuda,
                           .vectorBits = processor->getVectorBits()};
  if (!options.mesh.empty())
    for (StringRef entry : llvm::split(options.mesh, ','))
      pipeline.meshSizes.push_back(entry.str());
  PassManager passes(module.getContext());
  buildPipeline(passes, pipeline);
  if (failed(passes.run(module)))
    return failure();

  fb::BundleT bundle = writeBundle(module);
  bundle.target = target;
  if (failed(addHostCode(bundle, module, *processor)) ||
      (isCuda && failed(addDeviceCode(bundle, module, *gpu))))
    return failure();
  return bundle;
}

CompileResult suffuse::compile(std::string_view source,
                               const CompileOptions &options) {
  StringRef text = source;
  text.consume_front("\xEF\xBB\xBF");
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(
      llvm::MemoryBuffer::getMemBufferCopy(text, options.sourceName), SMLoc());

  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.printOpOnDiagnostic(false);
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  SourceMgrDiagnosticHandler handler(sources, &context, stream);

  FailureOr<fb::BundleT> bundle = failure();
  if (OwningOpRef<ModuleOp> module =
          parse(sources, context, options.sourceName))
    bundle = compileModule(*module, options);
  if (failed(bundle)) {
    StringRef diagnostics = StringRef(messages).rtrim();
    diagnostics.consume_front("<unknown>:0: ");
    throw Error(diagnostics.str());
  }
  return {encodeBundle(*bundle), makeReport(*bundle)};
}
