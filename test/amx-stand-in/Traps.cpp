//===- Traps.cpp - Makes a process believe that it has AMX ----------------===//
//
// With this library preloaded, oneDNN generates and runs its real code for AMX
// on any processor with AVX-512 BF16. That shows results, and nothing of speed.
//
//  1. Linux makes CPUID fault, and the handler adds AMX to what it reports.
//  2. The request for permission to use the tiles is granted.
//  3. Each of AMX's instructions is illegal here, and the handler executes it.
//
//===----------------------------------------------------------------------===//

#include "test/amx-stand-in/Tiles.h"

#include <asm/prctl.h>
#include <dlfcn.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstring>

using namespace suffuse::amx;

/// By which a test knows that it cannot run on this machine.
static constexpr int skippedStatus = 77;

/// In EDX of leaf 7: AMX's bf16, AVX-512 FP16, the tiles, and AMX's int8.
/// oneDNN takes them only together.
static constexpr unsigned amxBits = 0b1111 << 22;

[[gnu::tls_model("initial-exec")]] static thread_local Tiles tiles;
static std::atomic<long> products;

extern "C" long syscall(long number, ...) noexcept {
  std::array<long, 6> given;
  va_list list;
  va_start(list, number);
  for (long &argument : given)
    argument = va_arg(list, long);
  va_end(list);
  constexpr long getPermissions = 0x1022;
  if (number == SYS_arch_prctl && given[0] == getPermissions) {
    *std::bit_cast<uint64_t *>(given[1]) = ~uint64_t{0};
    return 0;
  }
  auto *real =
      reinterpret_cast<long (*)(long, ...)>(dlsym(RTLD_NEXT, "syscall"));
  return real(number, given[0], given[1], given[2], given[3], given[4],
              given[5]);
}

static bool setCpuidFaults(bool faults) {
  return syscall(SYS_arch_prctl, ARCH_SET_CPUID, long{!faults}) == 0;
}

static std::array<unsigned, 4> askProcessor(unsigned leaf, unsigned subleaf) {
  unsigned a, b, c, d;
  __asm__ volatile("cpuid"
                   : "=a"(a), "=b"(b), "=c"(c), "=d"(d)
                   : "a"(leaf), "c"(subleaf));
  return {a, b, c, d};
}

static std::array<unsigned, 4> identify(unsigned leaf, unsigned subleaf) {
  constexpr unsigned tileLeaf = 0x1d;
  if (leaf == tileLeaf && subleaf == 0)
    return {1};
  if (leaf == tileLeaf)
    return {0, Tiles::count << 16 | Tiles::maxRowBytes, Tiles::maxRows};
  setCpuidFaults(false);
  std::array<unsigned, 4> answer = askProcessor(leaf, subleaf);
  setCpuidFaults(true);
  if (leaf == 7 && subleaf == 0)
    answer[3] |= amxBits;
  return answer;
}

namespace {
/// Reads the instruction that faulted, and moves the thread past it.
class Decoder {
public:
  explicit Decoder(void *context)
      : registers(static_cast<ucontext_t *>(context)->uc_mcontext.gregs) {}

  bool executeCpuid() {
    if (!skip({0x0f, 0xa2}))
      return false;
    auto answer = identify(registers[REG_RAX], registers[REG_RCX]);
    for (int i = 0; int name : {REG_RAX, REG_RBX, REG_RCX, REG_RDX})
      registers[name] = answer[i++];
    return true;
  }

  bool executeTileInstruction() {
    if (!skip({0xc4}))
      return false;
    extensions = ~take<uint8_t>();
    auto vex = take<uint8_t>(), opcode = take<uint8_t>();
    modRm = take<uint8_t>();
    int tile = modRm >> 3 & 7;
    enum Prefix { None, X66, XF3, XF2 };
    auto is = [&](uint8_t wanted, Prefix prefix) {
      return opcode == wanted && (vex & 3) == prefix;
    };
    if (is(0x49, None) && modRm == 0xc0) {
      tiles.release();
    } else if (is(0x49, XF2)) {
      tiles.zero(tile);
    } else if (is(0x5c, XF3)) {
      tiles.addBf16Products(tile, modRm & 7, ~vex >> 3 & 15);
      ++products;
    } else {
      auto [start, scaledIndex] = takeAddress();
      if (is(0x49, None))
        tiles.loadConfiguration(start + scaledIndex);
      else if (is(0x49, X66))
        tiles.storeConfiguration(start + scaledIndex);
      else if (is(0x4b, XF2) || is(0x4b, X66))
        tiles.load(tile, start, scaledIndex);
      else if (is(0x4b, XF3))
        tiles.store(tile, start, scaledIndex);
      else
        return false;
    }
    return true;
  }

private:
  const uint8_t *getCode() const {
    return std::bit_cast<const uint8_t *>(registers[REG_RIP]);
  }

  bool skip(std::initializer_list<uint8_t> bytes) {
    if (!std::equal(bytes.begin(), bytes.end(), getCode()))
      return false;
    registers[REG_RIP] += std::ssize(bytes);
    return true;
  }

  template <typename T>
  T take() {
    T value;
    std::memcpy(&value, getCode(), sizeof(value));
    registers[REG_RIP] += sizeof(value);
    return value;
  }

  int64_t read(int number) const {
    constexpr std::array names = {
        REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
        REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    return registers[names[number]];
  }

  /// The base with its displacement, and the index, which is a tile's stride.
  std::pair<std::byte *, int64_t> takeAddress() {
    constexpr int escape = 4, noBase = 5;
    int mode = modRm >> 6, base = modRm & 7;
    int64_t scaledIndex = 0;
    if (base == escape) {
      auto sib = take<uint8_t>();
      base = sib & 7;
      if (int index = (sib >> 3 & 7) | (extensions >> 3 & 8); index != escape)
        scaledIndex = read(index) << (sib >> 6);
    }
    require(mode != 3 && (mode != 0 || base != noBase),
            "an instruction or an address is of an unknown kind");
    int64_t start = read(base | (extensions >> 2 & 8));
    if (mode != 0)
      start += mode == 1 ? take<int8_t>() : take<int32_t>();
    return {std::bit_cast<std::byte *>(start), scaledIndex};
  }

  greg_t *registers;
  uint8_t extensions = 0, modRm = 0;
};
} // namespace

static void handle(int signal, siginfo_t *, void *context) {
  Decoder decoder(context);
  if (signal == SIGILL)
    require(decoder.executeTileInstruction(), "an instruction is illegal");
  else
    require(decoder.executeCpuid(), "a segmentation fault");
}

[[gnu::constructor]] static void install() {
  __builtin_cpu_init();
  struct sigaction action = {};
  action.sa_sigaction = handle;
  action.sa_flags = SA_SIGINFO;
  for (int signal : {SIGILL, SIGSEGV})
    sigaction(signal, &action, nullptr);
  if (!__builtin_cpu_supports("avx512bf16") ||
      (askProcessor(7, 0)[3] & amxBits) || !setCpuidFaults(true)) {
    std::fputs("the AMX stand-in needs AVX-512 BF16, no real AMX, and CPUID "
               "that can fault\n",
               stderr);
    _exit(skippedStatus);
  }
}

/// By which a test knows that oneDNN has not taken its code for AVX-512.
[[gnu::destructor]] static void report() {
  std::fprintf(stderr, "AMX stand-in: %ld products of tiles\n",
               products.load());
}
