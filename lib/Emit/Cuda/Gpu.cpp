//===- Gpu.cpp - The GPU that device code is for --------------------------===//

#include "lib/Emit/Cuda/Gpu.h"
#include "lib/Emit/ScratchFile.h"

#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

#include <mutex>

using namespace suffuse;

/// Each with the oldest PTX that has it, so that old drivers can load the code.
static constexpr std::pair<StringLiteral, StringLiteral> architectures[] = {
    {"sm_80", "+ptx70"}, {"sm_86", "+ptx71"},  {"sm_89", "+ptx78"},
    {"sm_90", "+ptx78"}, {"sm_100", "+ptx86"}, {"sm_120", "+ptx87"}};

FailureOr<Gpu> Gpu::get(StringRef architecture, Location loc) {
  const auto *known = llvm::find_if(architectures, [&](const auto &entry) {
    return architecture.empty() || entry.first == architecture;
  });
  if (known == std::end(architectures))
    return emitError(loc, "unknown GPU architecture '")
           << architecture << "': expected one of "
           << llvm::join(llvm::make_first_range(architectures), ", ");

  static std::once_flag initialised;
  std::call_once(initialised, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  llvm::Triple triple("nvptx64-nvidia-cuda");
  std::string error;
  // Unless told otherwise, LLVM and ptxas fuse products and sums, and the bits
  // would differ from the CPU's.
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  Gpu gpu;
  gpu.machine.reset(llvm::TargetRegistry::lookupTarget(triple, error)
                        ->createTargetMachine(triple, known->first,
                                              known->second, options,
                                              std::nullopt));
  return gpu;
}

StringRef Gpu::getArchitecture() const { return machine->getTargetCPU(); }

/// Empty if there is none, or the user wants none.
static std::string findPtxas() {
  if (auto chosen = llvm::sys::Process::GetEnv("SUFFUSE_PTXAS"))
    return *chosen;
  llvm::ErrorOr<std::string> found = llvm::sys::findProgramByName("ptxas");
  return found ? *found : "";
}

FailureOr<std::string> Gpu::assemble(StringRef ptx, Location loc) const {
  std::string ptxas = findPtxas();
  if (ptxas.empty())
    return std::string();
  ScratchFile input(loc), output(loc), log(loc);
  if (failed(input.create("ptx", ptx)) || failed(output.create("cubin")) ||
      failed(log.create("log")))
    return failure();
  std::string cause;
  if (llvm::sys::ExecuteAndWait(
          ptxas,
          {ptxas, "--gpu-name", getArchitecture(), input.getPath(), "-o",
           output.getPath()},
          std::nullopt, {"", log.getPath(), log.getPath()}, 0, 0, &cause) == 0)
    return output.read();
  cause += StringRef(log.read().value_or("")).rtrim();
  return emitError(loc) << ptxas << " failed: " << cause
                        << "; set SUFFUSE_PTXAS to another, or to nothing to "
                           "leave the PTX to the driver";
}
