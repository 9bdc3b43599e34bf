//===- Backend.cpp - The machines that generate a target's code -----------===//

#include "lib/Emit/Backend.h"
#include "lib/Bundle/Processor.h"

using namespace suffuse;

FailureOr<Backend> Backend::get(graph::TargetAttr target, Location loc) {
  FailureOr<Processor> processor = target.isCuda()
                                       ? Processor::getPortable(loc)
                                       : Processor::get(target.getModel(), loc);
  if (failed(processor))
    return failure();
  if (!target.isCuda())
    return Backend{*processor};
  FailureOr<Gpu> gpu = Gpu::get(target.getModel(), loc);
  if (failed(gpu))
    return failure();
  return Backend{*processor, std::move(gpu)};
}

static LogicalResult addHostCode(fb::BundleT &bundle, ModuleOp module,
                                 const Processor &processor, Location loc) {
  FailureOr<std::string> code =
      generateCode(getHostModule(module), processor.getMachine());
  if (succeeded(code))
    code = linkSharedObject(*code, loc);
  if (failed(code))
    return failure();
  llvm::append_range(bundle.host_code, *code);
  bundle.host_architecture = getHostArchitecture();
  bundle.host_features = processor.getFeatures();
  return success();
}

static LogicalResult addDeviceCode(fb::BundleT &bundle, ModuleOp module,
                                   const Gpu &gpu, Location loc) {
  FailureOr<std::string> ptx =
      generateCode(getDeviceModule(module), gpu.getMachine());
  if (failed(ptx))
    return failure();
  FailureOr<std::string> cubin = gpu.assemble(*ptx, loc);
  if (failed(cubin))
    return failure();
  bundle.device_architecture = gpu.getArchitecture();
  bundle.ptx = std::move(*ptx);
  llvm::append_range(bundle.cubin, *cubin);
  return success();
}

FailureOr<fb::BundleT> suffuse::makeBundle(ModuleOp module) {
  Location nowhere = UnknownLoc::get(module.getContext());
  FailureOr<Backend> backend =
      Backend::get(graph::TargetAttr::of(module), nowhere);
  if (failed(backend))
    return failure();
  fb::BundleT bundle = writeBundle(module);
  bundle.target = backend->gpu ? "cuda" : "cpu";
  if (bundle.backward)
    bundle.backward->target = bundle.target;
  if (failed(addHostCode(bundle, module, backend->processor, nowhere)) ||
      (backend->gpu &&
       failed(addDeviceCode(bundle, module, *backend->gpu, nowhere))))
    return failure();
  return bundle;
}
