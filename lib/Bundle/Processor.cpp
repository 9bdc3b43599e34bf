//===- Processor.cpp - Whether this machine can run a bundle's code -------===//

#include "lib/Bundle/Processor.h"

#include "lib/Support/Fail.h"

#include <fmt/ranges.h>

#include <charconv>
#include <map>
#include <vector>

namespace suffuse {

using FeatureTable = std::map<std::string_view, bool>;

#if defined(__x86_64__)

std::string_view getHostArchitecture() { return "x86_64"; }

static FeatureTable detectFeatures() {
  // The builtin takes only literals.
#define HAS(name)                                                              \
  {                                                                            \
    name, __builtin_cpu_supports(name)                                         \
  }
  return {HAS("sse3"),       HAS("ssse3"),        HAS("sse4.1"),
          HAS("sse4.2"),     HAS("sse4a"),        HAS("popcnt"),
          HAS("lzcnt"),      HAS("movbe"),        HAS("bmi"),
          HAS("bmi2"),       HAS("adx"),          HAS("f16c"),
          HAS("fma"),        HAS("fma4"),         HAS("xop"),
          HAS("gfni"),       HAS("avx"),          HAS("avx2"),
          HAS("avxvnni"),    HAS("avx512f"),      HAS("avx512vl"),
          HAS("avx512bw"),   HAS("avx512dq"),     HAS("avx512cd"),
          HAS("avx512vbmi"), HAS("avx512vbmi2"),  HAS("avx512ifma"),
          HAS("avx512vnni"), HAS("avx512bitalg"), HAS("avx512vpopcntdq"),
          HAS("avx512bf16"), HAS("avx512fp16")};
#undef HAS
}

#elif defined(__aarch64__)

std::string_view getHostArchitecture() { return "aarch64"; }

static FeatureTable detectFeatures() { return {}; }

#else
#error "Suffuse runs on x86-64 and AArch64"
#endif

void checkProcessor(std::string_view architecture,
                    std::span<const std::string> features) {
  if (architecture != getHostArchitecture())
    fail("the bundle was compiled for another processor: it is for {}, and "
         "this is {}; compile it again here",
         architecture, getHostArchitecture());

  FeatureTable known = detectFeatures();
  std::vector<std::string_view> missing;
  for (const std::string &feature : features)
    if (auto entry = known.find(feature);
        entry != known.end() && !entry->second)
      missing.emplace_back(feature);
  if (!missing.empty())
    fail("the bundle was compiled for another processor: this one lacks {}; "
         "compile it again here",
         fmt::join(missing, ", "));
}

int parseGpuArchitecture(std::string_view name) {
  constexpr std::string_view prefix = "sm_";
  int number = 0;
  if (name.starts_with(prefix))
    std::from_chars(name.data() + prefix.size(), name.data() + name.size(),
                    number);
  if (number <= 0 || name != fmt::format("{}{}", prefix, number))
    fail("'{}' is not a GPU architecture such as sm_90", name);
  return number;
}

} // namespace suffuse
