//===- FuzzNpy.cpp - Reads any file as arrays of a few types --------------===//

#include "lib/Runtime/Formats/Npy.h"
#include "lib/Runtime/Parts.h"
#include "test/fuzz/Fuzz.h"

using namespace suffuse;

void read(std::span<const uint8_t> bytes) {
  for (fb::DType dtype :
       {fb::DType::F32, fb::DType::BF16, fb::DType::I32, fb::DType::Bool})
    for (const std::vector<int64_t> &shape : {std::vector<int64_t>{}, {2, 3}})
      runtime::ignoreFailure([&] {
        runtime::readNpyPart(InputFile(bytes), dtype, shape,
                             runtime::makeWholePart(shape));
      });
}
