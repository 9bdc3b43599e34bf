//===- Units.cpp - Quantities as people write them ------------------------===//

#include "lib/Support/Units.h"

#include "lib/Support/Fail.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <span>

namespace suffuse {

namespace {
struct Unit {
  std::string_view name;
  double size;
};

struct Quantity {
  std::span<const Unit> units;
  /// Follows any unit.
  std::string_view suffix;
  double least, most;
  std::string_view description;
};
} // namespace

static constexpr auto byteUnits = std::to_array<Unit>({{"B", 1},
                                                       {"kB", 1e3},
                                                       {"KB", 1e3},
                                                       {"MB", 1e6},
                                                       {"GB", 1e9},
                                                       {"TB", 1e12},
                                                       {"KiB", 0x1p10},
                                                       {"MiB", 0x1p20},
                                                       {"GiB", 0x1p30},
                                                       {"TiB", 0x1p40}});
static constexpr auto timeUnits = std::to_array<Unit>(
    {{"s", 1}, {"ms", 1e-3}, {"us", 1e-6}, {"µs", 1e-6}, {"ns", 1e-9}});

std::string_view trim(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

static double parse(std::string_view text, const Quantity &quantity) {
  std::string_view rest = trim(text);
  double number = 0;
  auto [end, error] = std::from_chars(rest.begin(), rest.end(), number);
  rest = trim({end, rest.end()});
  auto unit = std::ranges::find_if(quantity.units, [&](const Unit &known) {
    return rest == fmt::format("{}{}", known.name, quantity.suffix);
  });
  bool hasUnit = unit != quantity.units.end();
  number *= hasUnit ? unit->size : 1;
  if (error == std::errc() && (hasUnit || rest.empty()) &&
      number >= quantity.least && number <= quantity.most)
    return number;
  fail("expected {}, given {:?}", quantity.description, text);
}

int64_t parseBytes(std::string_view text) {
  return static_cast<int64_t>(parse(
      text, {byteUnits, "", 1, 1e18,
             "a size from 1 to 1e18 bytes, as a number or such as \"24 GiB\" "
             "(B, kB, MB, GB, TB, KiB, MiB, GiB, TiB)"}));
}

double parseLatency(std::string_view text) {
  return parse(text, {timeUnits, "", 0, 1e3,
                      "a latency from 0 to 1000 seconds, as a number or such "
                      "as \"5us\" (s, ms, us, ns)"});
}

double parseBandwidth(std::string_view text) {
  return parse(text, {byteUnits, "/s", 1, 1e18,
                      "a bandwidth from 1 to 1e18 bytes a second, as a number "
                      "or such as \"100GB/s\" (B/s to TB/s, KiB/s to TiB/s)"});
}

} // namespace suffuse
