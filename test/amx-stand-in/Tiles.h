//===- Tiles.h - AMX's registers and instructions, in software ------------===//

#ifndef SUFFUSE_TEST_AMXSTANDIN_TILES_H
#define SUFFUSE_TEST_AMXSTANDIN_TILES_H

#include <array>
#include <cstddef>
#include <cstdint>

namespace suffuse::amx {

/// Ends the process, as a fault of the hardware would.
void require(bool condition, const char *message);

/// The state of one thread.
class Tiles {
public:
  static constexpr int count = 8, maxRows = 16, maxRowBytes = 64;

  void loadConfiguration(const std::byte *source);
  void storeConfiguration(std::byte *target) const;
  void release() { configuration = {}; }

  void zero(int tile);
  void load(int tile, const std::byte *source, int64_t stride);
  void store(int tile, std::byte *target, int64_t stride) const;
  /// A word of `rhs` holds two terms of one column.
  void addBf16Products(int sums, int lhs, int rhs);

private:
  struct Configuration {
    uint8_t palette, startRow;
    std::array<uint8_t, 14> reserved;
    std::array<uint16_t, 16> rowBytes;
    std::array<uint8_t, 16> rows;
  };
  using Row = std::array<uint32_t, maxRowBytes / sizeof(uint32_t)>;

  int countRows(int tile) const;
  int countWords(int tile) const;

  Configuration configuration;
  std::array<std::array<Row, maxRows>, count> words;
};

} // namespace suffuse::amx

#endif // SUFFUSE_TEST_AMXSTANDIN_TILES_H
