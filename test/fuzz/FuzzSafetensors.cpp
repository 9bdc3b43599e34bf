//===- FuzzSafetensors.cpp - Reads every float of any checkpoint ----------===//

#include "lib/Runtime/Formats/Convert.h"
#include "lib/Runtime/Formats/Safetensors.h"
#include "test/fuzz/Fuzz.h"

using namespace suffuse;

void read(std::span<const uint8_t> bytes) {
  runtime::Checkpoint checkpoint =
      runtime::openSafetensors(std::make_shared<InputFile>(bytes));
  for (const auto &[name, tensor] : checkpoint.tensors) {
    if (!tensor.dtype || !runtime::isFloat(*tensor.dtype))
      continue;
    std::vector<std::byte> elements(countElements(tensor.shape) *
                                    getElementSize(*tensor.dtype));
    tensor.read(elements);
    runtime::convertFloats(elements, *tensor.dtype, fb::DType::F16);
  }
}
