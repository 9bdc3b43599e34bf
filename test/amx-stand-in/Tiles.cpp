//===- Tiles.cpp - AMX's registers and instructions, in software ----------===//
//
// It follows Intel's Software Developer's Manual, volume 2, faults included.
//
//===----------------------------------------------------------------------===//

#include "test/amx-stand-in/Tiles.h"

#include <immintrin.h>

#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>

using namespace suffuse::amx;

void suffuse::amx::require(bool condition, const char *message) {
  if (condition)
    return;
  std::fprintf(stderr, "AMX stand-in: %s\n", message);
  std::abort();
}

void Tiles::loadConfiguration(const std::byte *source) {
  std::memcpy(&configuration, source, sizeof(configuration));
  require(configuration.palette <= 1, "there is no such palette");
  if (configuration.palette == 0)
    release();
  for (int tile = 0; tile < count; ++tile)
    require(configuration.rows[tile] <= maxRows &&
                configuration.rowBytes[tile] <= maxRowBytes,
            "a tile is too large");
  words = {};
}

void Tiles::storeConfiguration(std::byte *target) const {
  std::memcpy(target, &configuration, sizeof(configuration));
}

int Tiles::countRows(int tile) const {
  require(tile < count && configuration.rows[tile] > 0,
          "a tile is not configured");
  return configuration.rows[tile];
}

int Tiles::countWords(int tile) const {
  require(configuration.rowBytes[tile] % sizeof(uint32_t) == 0,
          "a tile's rows are no whole words");
  return configuration.rowBytes[tile] / sizeof(uint32_t);
}

void Tiles::zero(int tile) {
  countRows(tile);
  words[tile] = {};
}

void Tiles::load(int tile, const std::byte *source, int64_t stride) {
  zero(tile);
  for (int row = 0; row < countRows(tile); ++row)
    std::memcpy(&words[tile][row], source + row * stride,
                countWords(tile) * sizeof(uint32_t));
}

void Tiles::store(int tile, std::byte *target, int64_t stride) const {
  for (int row = 0; row < countRows(tile); ++row)
    std::memcpy(target + row * stride, &words[tile][row],
                countWords(tile) * sizeof(uint32_t));
}

static float getEven(uint32_t pair) { return std::bit_cast<float>(pair << 16); }

static float getOdd(uint32_t pair) {
  return std::bit_cast<float>(pair & 0xffff0000);
}

void Tiles::addBf16Products(int sums, int lhs, int rhs) {
  require(sums != lhs && sums != rhs && lhs != rhs &&
              countRows(sums) == countRows(lhs) &&
              countWords(lhs) == countRows(rhs) &&
              countWords(rhs) == countWords(sums),
          "the tiles of a product do not agree");
  // The return from the signal restores these.
  _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
  _MM_SET_DENORMALS_ZERO_MODE(_MM_DENORMALS_ZERO_ON);
  for (int row = 0; row < countRows(sums); ++row) {
    std::array<float, Row().size()> even{}, odd{};
    for (int term = 0; term < countRows(rhs); ++term) {
      uint32_t left = words[lhs][row][term];
      for (size_t column = 0; column < even.size(); ++column) {
        even[column] += getEven(left) * getEven(words[rhs][term][column]);
        odd[column] += getOdd(left) * getOdd(words[rhs][term][column]);
      }
    }
    for (int column = 0; column < countWords(sums); ++column) {
      uint32_t &sum = words[sums][row][column];
      sum = std::bit_cast<uint32_t>(std::bit_cast<float>(sum) +
                                    (even[column] + odd[column]));
    }
  }
}
