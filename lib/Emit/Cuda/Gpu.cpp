//===- Gpu.cpp - The GPU that device code is for --------------------------===//

#include "lib/Emit/Cuda/Gpu.h"
#include "lib/Bundle/Processor.h"
#include "lib/Emit/ScratchFile.h"
#include "lib/Support/Fail.h"
#include "lib/Support/SharedLibrary.h"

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

/// As 90 for 9.0. The driver's types are spelt out, since the compiler builds
/// without CUDA's headers.
static SmallVector<int> listCapabilities() {
  constexpr int majorAttribute = 75, minorAttribute = 76;
  SharedLibrary driver(cudaFamily, "the NVIDIA driver", {"libcuda.so.1"});
  auto call = [&](const char *name, auto... arguments) {
    return driver.find<int(decltype(arguments)...)>(name, name)
               .address(arguments...) == 0;
  };
  SmallVector<int> capabilities;
  int count = 0;
  if (!call("cuInit", 0U) || !call("cuDeviceGetCount", &count))
    return capabilities;
  for (int ordinal = 0; ordinal < count; ++ordinal)
    if (int device = 0, major = 0, minor = 0;
        call("cuDeviceGet", &device, ordinal) &&
        call("cuDeviceGetAttribute", &major, majorAttribute, device) &&
        call("cuDeviceGetAttribute", &minor, minorAttribute, device))
      capabilities.push_back(10 * major + minor);
  return capabilities;
}

StringRef Gpu::findInstalledArchitecture() {
  SmallVector<int> capabilities;
  ignoreFailure([&] { capabilities = listCapabilities(); });
  StringRef latest = architectures[0].first;
  // No bundle runs on an older GPU, such as one that only drives a display.
  llvm::erase_if(capabilities, [&](int capability) {
    return capability < parseGpuArchitecture(latest);
  });
  for (StringRef name : llvm::make_first_range(architectures))
    if (!capabilities.empty() &&
        parseGpuArchitecture(name) <= *llvm::min_element(capabilities))
      latest = name;
  return latest;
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
