//===- CallChecks.h - Holds a caller's tensors to a program's ports -------===//

#ifndef SUFFUSE_LIB_RUNTIME_CALLCHECKS_H
#define SUFFUSE_LIB_RUNTIME_CALLCHECKS_H

#include "suffuse/Runtime.h"

namespace suffuse::runtime {

/// What one process may pass to a call.
struct CallSignature {
  std::vector<Port> inputs, outputs;
  std::vector<Part> inputParts, outputParts;
  /// Whether it has the tensors that only the root holds.
  bool isRoot = true;
  bool takesGpuTensors = false;
};

/// `role` is "input" or "output".
void checkCount(const std::vector<Port> &ports, size_t given,
                std::string_view role);
void checkTensors(const CallSignature &signature,
                  std::span<const InputTensor> inputs,
                  std::span<const OutputTensor> outputs);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CALLCHECKS_H
