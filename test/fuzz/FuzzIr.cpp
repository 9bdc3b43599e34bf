//===- FuzzIr.cpp - Parses, verifies and expands any text -----------------===//
//
// That covers the dialects' syntax, diffusers' configs and the checks on input.
// Changed bytes seldom parse, so most mutations change a whole word or number.
//
//===----------------------------------------------------------------------===//

#include "suffuse/Compiler.h"
#include "test/fuzz/Fuzz.h"

#include <array>
#include <cctype>
#include <random>

void read(std::span<const uint8_t> bytes) {
  suffuse::printAfter(
      {reinterpret_cast<const char *>(bytes.data()), bytes.size()}, "expand");
}

static constexpr auto numbers = std::to_array<std::string_view>(
    {"0", "1", "2", "3", "-1", "17", "65536", "1073741824", "4294967296",
     "9223372036854775807", "-9223372036854775808", "?"});

/// The runs of digits in `text`, or else its names.
static std::vector<std::string_view> findWords(std::string_view text,
                                               bool areNumbers) {
  auto belongs = [&](unsigned char c) {
    return areNumbers ? std::isdigit(c) : std::isalnum(c) || c == '_';
  };
  std::vector<std::string_view> words;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = ++end) {
    while (end < text.size() && belongs(text[end]))
      ++end;
    if (end > begin)
      words.push_back(text.substr(begin, end - begin));
  }
  return words;
}

// NOLINTBEGIN(readability-identifier-naming): the names are libFuzzer's.
extern "C" size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size,
                                          size_t room, unsigned seed) {
  std::minstd_rand random(seed);
  std::string_view text(reinterpret_cast<char *>(data), size);
  bool changesNumber = random() % 2;
  std::vector<std::string_view> words = findWords(text, changesNumber);
  if (words.empty() || random() % 4 == 0)
    return LLVMFuzzerMutate(data, size, room);

  std::string_view old = words[random() % words.size()];
  std::string_view fresh = changesNumber ? numbers[random() % numbers.size()]
                                         : words[random() % words.size()];
  // A type or an extent must mostly change everywhere to stay consistent.
  bool changesAll = random() % 2;
  std::string changed(text);
  for (auto word = words.rbegin(); word != words.rend(); ++word)
    if (changesAll ? *word == old : word->data() == old.data())
      changed.replace(word->data() - text.data(), old.size(), fresh);
  return changed.copy(reinterpret_cast<char *>(data), room);
}
// NOLINTEND(readability-identifier-naming)
