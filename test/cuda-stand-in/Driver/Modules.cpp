//===- Modules.cpp - The driver's modules and launches --------------------===//

#include "test/cuda-stand-in/Core/Stream.h"
#include "test/cuda-stand-in/Driver/Entry.h"
#include "test/cuda-stand-in/Driver/Limits.h"
#include "test/cuda-stand-in/Ptx/Launch.h"
#include "test/cuda-stand-in/Ptx/Parser.h"

#include <fmt/ranges.h>

#include <cstring>

using namespace suffuse::standin;

namespace {

struct Function {
  std::shared_ptr<Context> context;
  Kernel kernel;
  uint32_t staticSharedBytes = 0;
  uint32_t maxDynamicSharedBytes = 0;
  bool isLoaded = true;
};

struct Module {
  std::shared_ptr<Context> context;
  std::map<std::string, CUfunction> functions;
  std::vector<uint64_t> variables;
};

Handles<CUmodule, Module> modules("module");
Handles<CUfunction, Function> functions("function");

uint32_t sumSizes(const std::vector<Variable> &variables) {
  uint32_t bytes = 0;
  for (const Variable &variable : variables) {
    uint32_t alignment = variable.address % (1 << Variable::windowBits);
    bytes = (bytes + alignment - 1) / alignment * alignment + variable.size;
  }
  return bytes;
}

uint64_t placeVariable(Module &module, std::span<const uint8_t> bytes) {
  Memory &memory = Machine::get().memory;
  int device = module.context->device;
  std::optional<uint64_t> address = memory.allocate(device, bytes.size());
  require(address.has_value(), "no room for a variable of {} bytes",
          bytes.size());
  Allocation &allocation = memory.locate(device, *address, bytes.size());
  std::ranges::copy(bytes, allocation.getBytes(*address));
  std::fill_n(allocation.getInitialisedFlags(*address), bytes.size(), 1);
  return module.variables.emplace_back(*address);
}

void addFunction(Module &module, Kernel kernel) {
  uint32_t sharedBytes = sumSizes(kernel.sharedVariables);
  require(sharedBytes <= defaultSharedBytes,
          "{} has {} bytes of static shared memory, over the limit of {}",
          kernel.name, sharedBytes, defaultSharedBytes);
  require(sumSizes(kernel.parameters) <= maxArgumentBytes,
          "the parameters of {} are over the limit of {} bytes", kernel.name,
          maxArgumentBytes);
  CUfunction &handle = module.functions[kernel.name];
  require(!handle, "{} is defined twice", kernel.name);
  handle = functions.add(std::make_shared<Function>(
      Function{module.context, std::move(kernel), sharedBytes,
               defaultSharedBytes - sharedBytes}));
}

void unload(const Module &module) {
  for (const auto &[name, handle] : module.functions)
    functions.remove(handle)->isLoaded = false;
  for (uint64_t address : module.variables)
    Machine::get().memory.free(module.context->device, address);
}

CUresult load(CUmodule &handle, const char *image, std::string &errorLog) {
  requireNoCaptureForbidsCall();
  auto module = std::make_shared<Module>(Module{getCurrentContext()});
  for (const char *magic : {"\177ELF", "\x50\xed\x55\xba"}) {
    if (std::strncmp(image, magic, 4) == 0) {
      errorLog = "the stand-in runs only PTX";
      return CUDA_ERROR_NO_BINARY_FOR_GPU;
    }
  }
  ParsedModule parsed =
      parsePtx(image, std::bind_front(placeVariable, std::ref(*module)));
  int architecture = Machine::get().settings.architecture;
  if (parsed.isArchitectureSpecific ? parsed.architecture != architecture
                                    : parsed.architecture > architecture) {
    unload(*module);
    errorLog = fmt::format("PTX for sm_{} does not run on sm_{}",
                           parsed.architecture, architecture);
    return CUDA_ERROR_INVALID_PTX;
  }
  for (Kernel &kernel : parsed.kernels)
    addFunction(*module, std::move(kernel));
  handle = modules.add(module);
  return CUDA_SUCCESS;
}

/// Fills the log whose buffer and size the two options give, if they are there.
void writeLog(std::span<CUjit_option> options, void **values,
              CUjit_option bufferOption, CUjit_option sizeOption,
              std::string_view text) {
  size_t buffer = std::ranges::find(options, bufferOption) - options.begin();
  size_t size = std::ranges::find(options, sizeOption) - options.begin();
  if (buffer == options.size())
    return;
  require(size < options.size() && values[size], "a log buffer has no size");
  text = text.substr(0, reinterpret_cast<uintptr_t>(values[size]) - 1);
  *std::ranges::copy(text, static_cast<char *>(values[buffer])).out = '\0';
  values[size] = std::bit_cast<void *>(text.size());
}

void checkLimits(const Function &function, const Launch &launch) {
  const Kernel &kernel = function.kernel;
  auto requireFits = [&](bool fits, std::string_view limit) {
    require(fits,
            "{} with grid ({}), block ({}) and {} bytes of dynamic shared "
            "memory is outside the limit on {}",
            kernel.name, fmt::join(launch.gridSize, ","),
            fmt::join(launch.blockSize, ","), launch.dynamicSharedBytes, limit);
  };
  for (unsigned axis = 0; axis < 3; ++axis) {
    requireFits(launch.gridSize[axis] - 1 < maxGridSize[axis], "grids");
    requireFits(launch.blockSize[axis] - 1 < maxBlockSize[axis], "blocks");
  }
  uint64_t threads = getVolume(launch.blockSize);
  requireFits(threads <= maxThreadsPerBlock, "threads");
  requireFits(!kernel.maxBlockSize ||
                  threads <= getVolume(*kernel.maxBlockSize),
              ".maxntid");
  requireFits(!kernel.requiredBlockSize ||
                  launch.blockSize == *kernel.requiredBlockSize,
              ".reqntid");
  requireFits(launch.dynamicSharedBytes <= function.maxDynamicSharedBytes,
              "shared memory");
}

} // namespace

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  return enterDriver(__func__, [&] {
    std::string errorLog;
    return load(deref(module), &deref(static_cast<const char *>(image)),
                errorLog);
  });
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image,
                            unsigned optionCount, CUjit_option *options,
                            void **values) {
  return enterDriver(__func__, [&] {
    std::string errorLog;
    CUresult result =
        load(deref(module), &deref(static_cast<const char *>(image)), errorLog);
    writeLog({options, optionCount}, values, CU_JIT_ERROR_LOG_BUFFER,
             CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, errorLog);
    writeLog({options, optionCount}, values, CU_JIT_INFO_LOG_BUFFER,
             CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, "");
    return result;
  });
}

CUresult cuModuleUnload(CUmodule handle) {
  return enterDriver(__func__, [&] {
    requireNoCaptureForbidsCall();
    std::shared_ptr<Module> module = modules.remove(handle);
    requireCurrent(*module->context, "module");
    drain(*module->context);
    unload(*module);
  });
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule handle,
                             const char *name) {
  return enterDriver(__func__, [&] {
    std::shared_ptr<Module> module = modules.get(handle);
    requireCurrent(*module->context, "module");
    auto found = module->functions.find(&deref(name));
    if (found == module->functions.end())
      return CUDA_ERROR_NOT_FOUND;
    deref(function) = found->second;
    return CUDA_SUCCESS;
  });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute,
                            int value) {
  return enterDriver(__func__, [&] {
    std::shared_ptr<Function> function = functions.get(handle);
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            "the stand-in lacks attribute {}", fmt::underlying(attribute));
    uint32_t limit = Machine::get().settings.getSharedMemoryLimit() -
                     function->staticSharedBytes;
    require(value >= 0 && value <= limit,
            "{} bytes of dynamic shared memory are over the limit of {}", value,
            limit);
    function->maxDynamicSharedBytes = value;
  });
}

CUresult cuLaunchKernel(CUfunction handle, unsigned gridX, unsigned gridY,
                        unsigned gridZ, unsigned blockX, unsigned blockY,
                        unsigned blockZ, unsigned sharedBytes, CUstream stream,
                        void **arguments, void **extra) {
  return enterDriver(__func__, [&] {
    std::shared_ptr<Function> function = functions.get(handle);
    requireCurrent(*function->context, "function");
    require(!extra, "the stand-in takes arguments only through kernelParams");
    Launch launch{{gridX, gridY, gridZ}, {blockX, blockY, blockZ}, sharedBytes};
    checkLimits(*function, launch);
    for (const Variable &parameter : function->kernel.parameters) {
      const uint8_t *bytes = &deref(static_cast<uint8_t *>(deref(arguments++)));
      launch.arguments.emplace_back(bytes, bytes + parameter.size);
    }
    getCurrentContextStream(stream)->enqueue(
        "kernel " + function->kernel.name,
        [function, launch = std::move(launch)](Operation &operation) {
          require(function->isLoaded, "its module has been unloaded");
          Machine &machine = Machine::get();
          runKernel(function->kernel, launch, machine.memory, operation,
                    machine.counters.kernels[function->kernel.name]);
        });
  });
}
