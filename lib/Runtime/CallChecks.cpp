//===- CallChecks.cpp - Holds a caller's tensors to a program's ports -----===//

#include "lib/Runtime/CallChecks.h"

#include "lib/Support/Fail.h"

#include <algorithm>

namespace suffuse::runtime {

void checkCount(const std::vector<Port> &ports, size_t given,
                std::string_view role) {
  if (given != ports.size())
    fail("the program has {} {}{}, but was given {}", ports.size(), role,
         ports.size() == 1 ? "" : "s", given);
}

static void checkEach(const CallSignature &signature, const auto &tensors,
                      const std::vector<Port> &ports,
                      const std::vector<Part> &parts, std::string_view role) {
  checkCount(ports, tensors.size(), role);
  for (size_t i = 0; i < ports.size(); ++i) {
    const auto &[bytes, gpu, holding] = tensors[i];
    if (holding == Holding::Root && !signature.isRoot)
      continue;
    Port wanted = ports[i];
    if (holding == Holding::Part)
      wanted.shape = parts[i].shape;
    if (std::ssize(bytes) != wanted.getByteCount())
      fail("{}{} '{}' takes {} bytes, but was given {}",
           wanted == ports[i] ? "" : "this rank's part of ", role, wanted.name,
           wanted.getByteCount(), bytes.size());
    if (gpu && !signature.takesGpuTensors)
      fail("{} '{}' is on a GPU, but the bundle is for the CPU", role,
           wanted.name);
  }
}

static bool overlap(std::span<const std::byte> lhs,
                    std::span<const std::byte> rhs) {
  std::less<> isBefore;
  return !lhs.empty() && !rhs.empty() &&
         isBefore(lhs.data(), rhs.data() + rhs.size()) &&
         isBefore(rhs.data(), lhs.data() + lhs.size());
}

void checkTensors(const CallSignature &signature,
                  std::span<const InputTensor> inputs,
                  std::span<const OutputTensor> outputs) {
  checkEach(signature, inputs, signature.inputs, signature.inputParts, "input");
  checkEach(signature, outputs, signature.outputs, signature.outputParts,
            "output");
  for (size_t i = 0; i < outputs.size(); ++i) {
    auto overlapsThis = [&](const auto &other) {
      return overlap(outputs[i].bytes, other.bytes);
    };
    if (std::ranges::any_of(inputs, overlapsThis) ||
        std::ranges::any_of(outputs.first(i), overlapsThis))
      fail("output '{}' shares memory with an input or another output",
           signature.outputs[i].name);
  }
}

} // namespace suffuse::runtime
