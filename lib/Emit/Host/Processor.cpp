//===- Processor.cpp - The processor that host code is for ----------------===//

#include "lib/Emit/Host/Host.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/SubtargetFeature.h"

using namespace suffuse;

/// Those that a target's name may add. They decide how products are computed.
static constexpr std::array<StringRef, 3> productExtensions = {
    "avx512bf16", "avx512vnni", "amx-bf16"};

FailureOr<Processor> Processor::get(StringRef name, Location loc) {
  static const bool isMissing = llvm::InitializeNativeTarget() ||
                                llvm::InitializeNativeTargetAsmPrinter();
  llvm::Triple triple(llvm::sys::getProcessTriple());
  std::string error;
  const llvm::Target *target =
      llvm::TargetRegistry::lookupTarget(triple, error);
  if (isMissing || !target)
    return emitError(loc, "LLVM cannot generate code for ") << triple.str();

  SmallVector<StringRef> parts;
  name.split(parts, '+');
  name = parts.front();
  llvm::SubtargetFeatures features;
  if (name.empty()) {
    name = llvm::sys::getHostCPUName();
    for (auto &[feature, isPresent] : llvm::sys::getHostCPUFeatures())
      features.AddFeature(feature, isPresent);
  }
  std::unique_ptr<llvm::MCSubtargetInfo> generic(
      target->createMCSubtargetInfo(triple, "", ""));
  if (!generic->isCPUStringValid(name))
    return emitError(loc, "unknown processor '")
           << name << "'; the target 'cpu' alone means this machine's";
  for (StringRef feature : llvm::drop_begin(parts)) {
    if (!llvm::is_contained(productExtensions, feature))
      return emitError(loc, "unknown extension '")
             << feature << "': expected "
             << llvm::join(productExtensions, ", ");
    features.AddFeature(feature);
  }

  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  Processor processor;
  processor.machine.reset(target->createTargetMachine(
      triple, name, features.getString(), options, llvm::Reloc::PIC_));
  if (triple.isX86() && !processor.machine->getMCSubtargetInfo()->checkFeatures(
                            "+fma,+f16c,+avx2"))
    return emitError(loc, "kernels need AVX2, FMA and F16C, which '")
           << name << "' lacks";
  return processor;
}

FailureOr<Processor> Processor::getPortable(Location loc) {
  bool isX86 = llvm::Triple(llvm::sys::getProcessTriple()).isX86();
  return get(isX86 ? "x86-64-v3" : "generic", loc);
}

unsigned Processor::getVectorBits() const {
  if (!machine->getTargetTriple().isX86())
    return 128;
  return machine->getMCSubtargetInfo()->checkFeatures("+avx512f") ? 512 : 256;
}

/// Intel's processors with AMX have the instruction, but are faster in f32.
bool Processor::hasBf16Dots() const {
  return llvm::is_contained(getFeatures(), "avx512bf16") && !hasBf16Tiles();
}

bool Processor::hasInt8Dots() const {
  return llvm::is_contained(getFeatures(), "avx512vnni");
}

bool Processor::hasBf16Tiles() const {
  return llvm::is_contained(getFeatures(), "amx-bf16");
}

std::vector<std::string> Processor::getFeatures() const {
  std::vector<std::string> names;
  for (const llvm::SubtargetFeatureKV &feature :
       machine->getMCSubtargetInfo()->getEnabledProcessorFeatures())
    names.emplace_back(feature.Key);
  return names;
}
