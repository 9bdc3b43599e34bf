//===- FuzzUnits.cpp - Reads any text as each kind of quantity ------------===//

#include "lib/Support/Units.h"
#include "test/fuzz/Fuzz.h"

using namespace suffuse;

void read(std::span<const uint8_t> bytes) {
  std::string_view text(reinterpret_cast<const char *>(bytes.data()),
                        bytes.size());
  runtime::ignoreFailure([&] { parseBytes(text); });
  runtime::ignoreFailure([&] { parseLatency(text); });
  parseBandwidth(text);
}
