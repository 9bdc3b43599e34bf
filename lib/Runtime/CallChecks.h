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

void checkTensors(const CallSignature &signature,
                  std::span<const InputTensor> inputs,
                  std::span<const OutputTensor> outputs);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CALLCHECKS_H
