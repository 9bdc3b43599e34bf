//===- MemoryCheck.cpp - Refuses a program that cannot fit in memory ------===//

#include "lib/Runtime/Cpu/MemoryCheck.h"

#include "lib/Support/Fail.h"

#include <sys/sysinfo.h>

#include <cmath>
#include <filesystem>
#include <fstream>

namespace fs = std::filesystem;

namespace suffuse::runtime {

namespace {
/// In bytes, as doubles so that no sum overflows.
struct Need {
  double arenas = 0, ports = 0;
};
} // namespace

static Need findNeed(const fb::BundleT &bundle,
                     std::span<const int64_t> ranks) {
  Need need;
  for (int64_t rank : ranks) {
    const fb::ProgramT &program = *bundle.programs[bundle.ranks[rank]->program];
    need.arenas += program.arena_bytes;
    for (int64_t bytes : program.prepared_bytes)
      need.arenas += bytes;
  }
  Mesh mesh = fromSchema(*bundle.mesh);
  for (const auto *ports : {&bundle.inputs, &bundle.outputs, &bundle.weights}) {
    for (const auto &port : *ports) {
      double parts = 0;
      for (int64_t rank : ranks)
        parts += getLocalBytes(*port, mesh, rank);
      // Ranks may share the caller's tensor.
      need.ports +=
          std::min<double>(parts, countElements(port->sharding->shape) *
                                      getElementSize(port->dtype));
    }
  }
  return need;
}

/// The least limit of this process's control group and those above it.
static double findGroupLimit() {
  double limit = INFINITY;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    bool isUnified = line.starts_with("0::");
    size_t slash = line.find('/');
    if (slash == std::string::npos ||
        (!isUnified && line.find(":memory:") == std::string::npos))
      continue;
    fs::path root = isUnified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    for (fs::path group = line.substr(slash + 1);;
         group = group.parent_path()) {
      std::ifstream file(root / group /
                         (isUnified ? "memory.max" : "memory.limit_in_bytes"));
      if (double bytes = 0; file >> bytes)
        limit = std::min(limit, bytes);
      if (!group.has_relative_path())
        break;
    }
  }
  return limit;
}

int64_t findFreeHostBytes() {
  // Unlike sysinfo's figure, this counts the files that are only cached.
  std::ifstream figures("/proc/meminfo");
  std::string word;
  while (figures >> word && word != "MemAvailable:") {
  }
  double kibibytes = 0x1p50;
  figures >> kibibytes;
  return std::min(kibibytes * 1024, findGroupLimit());
}

static std::string describeSize(double bytes) {
  constexpr double mebibyte = 1 << 20, gibibyte = 1 << 30;
  return bytes < gibibyte ? fmt::format("{:.1f} MiB", bytes / mebibyte)
                          : fmt::format("{:.1f} GiB", bytes / gibibyte);
}

void checkHostMemory(const fb::BundleT &bundle,
                     std::span<const int64_t> hostRanks,
                     std::span<const int64_t> ownRanks) {
  auto check = [&](std::span<const int64_t> ranks, double limit,
                   std::string_view source) {
    auto [arenas, ports] = findNeed(bundle, ranks);
    if (arenas + ports > limit)
      fail("out of memory: {} rank{} at least {} ({} of activations and "
           "prepared weights, {} of inputs, outputs and weights), and {} {}",
           ranks.size(), ranks.size() == 1 ? " needs" : "s need",
           describeSize(arenas + ports), describeSize(arenas),
           describeSize(ports), source, describeSize(limit));
  };
  struct sysinfo system{};
  if (sysinfo(&system) != 0)
    return;
  double swap = static_cast<double>(system.totalswap) * system.mem_unit;
  check(hostRanks,
        static_cast<double>(system.totalram) * system.mem_unit + swap,
        "this host has");
  check(ownRanks, findGroupLimit() + swap, "this process is limited to");
}

} // namespace suffuse::runtime
