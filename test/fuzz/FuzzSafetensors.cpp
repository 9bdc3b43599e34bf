//===- FuzzSafetensors.cpp - Reads every float of any checkpoint ----------===//

#include "lib/Runtime/Formats/Convert.h"
#include "lib/Runtime/Formats/Safetensors.h"
#include "test/fuzz/Fuzz.h"

using namespace suffuse;

void read(std::span<const uint8_t> bytes) {
  for (const auto &[name, tensor] : runtime::parseSafetensors(bytes))
    if (tensor.dtype && runtime::isFloat(*tensor.dtype))
      runtime::convertFloats(tensor.bytes, *tensor.dtype, fb::DType::F16);
}
