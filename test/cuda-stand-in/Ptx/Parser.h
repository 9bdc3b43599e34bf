//===- Parser.h - Reads a PTX module --------------------------------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_PTX_PARSER_H
#define SUFFUSE_TEST_CUDA_STAND_IN_PTX_PARSER_H

#include "test/cuda-stand-in/Ptx/Program.h"

#include <functional>
#include <span>
#include <string_view>

namespace suffuse::standin {

/// Puts a module's global or constant variable in device memory, and returns
/// its address.
using PlaceVariable = std::function<uint64_t(std::span<const uint8_t> bytes)>;

struct ParsedModule {
  /// 90 for sm_90 and sm_90a.
  int architecture = 0;
  /// Whether the target's suffix rules out later architectures.
  bool isArchitectureSpecific = false;
  std::vector<Kernel> kernels;
};

/// Faults, naming the line, on anything that the interpreter does not know.
ParsedModule parsePtx(std::string_view text, const PlaceVariable &place);

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_PTX_PARSER_H
