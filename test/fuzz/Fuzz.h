//===- Fuzz.h - What every fuzzer defines ---------------------------------===//

#ifndef SUFFUSE_TEST_FUZZ_FUZZ_H
#define SUFFUSE_TEST_FUZZ_FUZZ_H

#include "lib/Support/Fail.h"

#include <cstdint>
#include <span>

/// Gives `bytes` to a reader, which may throw a `suffuse::Error` and nothing
/// else.
static void read(std::span<const uint8_t> bytes);

// NOLINTNEXTLINE(readability-identifier-naming,misc-definitions-in-headers)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  suffuse::runtime::ignoreFailure([&] { read({data, size}); });
  return 0;
}

#endif // SUFFUSE_TEST_FUZZ_FUZZ_H
