//===- MemoryInstructions.cpp - Loads, stores and address spaces ----------===//

#include "test/cuda-stand-in/Ptx/InstructionTable.h"
#include "test/cuda-stand-in/Ptx/Warp.h"

#include <cstring>

namespace suffuse::standin {
namespace {

constexpr uint64_t sectorBytes = 32;

const char *getName(Space space) {
  constexpr const char *names[] = {"generic", "global", "constant",
                                   "shared",  "local",  "parameter"};
  return names[static_cast<int>(space)];
}

uint64_t getGenericBase(Space space) {
  bool hasWindow = space == Space::Shared || space == Space::Local;
  return hasWindow ? static_cast<uint64_t>(space) << genericSpaceShift : 0;
}

/// The global addresses of one instruction in one warp.
class Request {
public:
  void add(uint64_t address) { sectors[count++] = address / sectorBytes; }

  void countInto(Traffic &traffic, unsigned size) {
    if (count == 0)
      return;
    std::span used(sectors.data(), count);
    if (!std::ranges::is_sorted(used))
      std::ranges::sort(used);
    ++traffic.requests;
    traffic.bytes += count * size;
    traffic.sectors += std::unique(used.begin(), used.end()) - used.begin();
  }

private:
  Lanes<uint64_t> sectors;
  unsigned count = 0;
};

/// One instruction's accesses, of `Size` bytes in each lane.
template <unsigned Size>
class Accessor {
public:
  Accessor(Warp &warp, const Addressing &addressing)
      : warp(warp), block(*warp.block), addressing(addressing) {}

  /// Moves each lane's bytes between `data` and the address in `base`.
  template <Access Direction>
  void run(const Lanes<uint64_t> &base, LaneMask mask, uint8_t *data) {
    Request request;
    try {
      warp.forEachLane(mask, [&](unsigned lane) {
        resolve(base[lane] + addressing.addressOffset);
        if (space == Space::Global)
          request.add(address);
        if (addressing.gapBytes)
          moveAroundGaps<Direction>(lane, data + lane * Size);
        else
          move<Direction>(lane, data + lane * Size);
      });
    } catch (const Fault &fault) {
      throw fault.within(
          fmt::format("{} address {:#x}", getName(space), address));
    }
    request.countInto(Direction == Access::Read ? block.counters.loads
                                                : block.counters.stores,
                      Size);
  }

private:
  template <unsigned>
  friend class Accessor;

  template <Access Direction>
  void move(unsigned lane, uint8_t *data) {
    if constexpr (Direction == Access::Read)
      std::memcpy(data, read(lane), Size);
    else
      write(lane, data);
  }

  template <Access Direction>
  void moveAroundGaps(unsigned lane, uint8_t *data) {
    Accessor<1> narrow(warp, addressing);
    narrow.space = space;
    for (unsigned byte = 0; byte < Size; ++byte) {
      narrow.address = address + byte;
      if (!(addressing.gapBytes >> byte & 1))
        narrow.move<Direction>(lane, data + byte);
    }
  }

  void resolve(uint64_t given) {
    address = given;
    space = addressing.space;
    if (space == Space::Generic) {
      space = static_cast<Space>(address >> genericSpaceShift);
      if (getGenericBase(space) == 0)
        space = Space::Global;
      address -= getGenericBase(space);
    }
    if (address % Size != 0)
      fail(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned access of {} bytes",
           Size);
  }

  /// The index of the variable whose window holds the address.
  size_t findVariable(const std::vector<Variable> &variables) const {
    // Addresses in these spaces may be held in 32-bit registers.
    size_t index =
        (static_cast<uint32_t>(address) >> Variable::windowBits) - size_t{1};
    bool isStillGeneric =
        address >> genericSpaceShift == static_cast<uint64_t>(space);
    if (index >= variables.size() || isStillGeneric)
      fail(CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds: no variable is there");
    return index;
  }

  uint32_t getOffset(const Variable &variable, size_t size) const {
    int64_t offset = int64_t{static_cast<uint32_t>(address)} - variable.address;
    if (offset < 0 || offset + Size > size)
      fail(CUDA_ERROR_ILLEGAL_ADDRESS,
           "out of bounds: {} bytes at offset {} of {}, which has {}", Size,
           offset, variable.name, size);
    return offset;
  }

  uint8_t *getLocal(unsigned lane) {
    size_t index = findVariable(block.kernel.localVariables);
    const Variable &variable = block.kernel.localVariables[index];
    return &warp.locals[index][lane * variable.size +
                               getOffset(variable, variable.size)];
  }

  struct Tracked {
    uint8_t *bytes;
    RaceTracker &tracker;
    uint32_t trackerOffset;
    /// Null in shared memory, where only this block's writes initialise.
    uint8_t *initialised;
  };

  Tracked getTracked() {
    if (space == Space::Shared) {
      size_t index = findVariable(block.kernel.sharedVariables);
      const Variable &variable = block.kernel.sharedVariables[index];
      uint32_t offset = getOffset(variable, block.shared[index].size());
      return {&block.shared[index][offset], block.sharedTrackers[index],
              offset + variable.address % maxAccessBytes, nullptr};
    }
    GlobalMemory::Page &page = block.global.getPage(address, Size);
    return {page.allocation->getBytes(address), page.tracker,
            static_cast<uint32_t>(address % GlobalMemory::pageBytes),
            page.allocation->getInitialisedFlags(address)};
  }

  const uint8_t *read(unsigned lane) {
    if (space == Space::Local)
      return getLocal(lane);
    if (space == Space::Param) {
      size_t index = findVariable(block.kernel.parameters);
      const Variable &variable = block.kernel.parameters[index];
      return &block.arguments[index][getOffset(variable, variable.size)];
    }
    Tracked place = getTracked();
    bool isWritten = place.tracker.read(block.order, warp.getThread(lane),
                                        place.trackerOffset, Size);
    if (isWritten && addressing.isNonCoherent)
      fail(CUDA_ERROR_LAUNCH_FAILED,
           "non-coherent read of what this launch wrote");
    if (place.initialised
            ? std::memcmp(place.initialised, allSet.data(), Size) != 0
            : !isWritten)
      fail(CUDA_ERROR_ILLEGAL_ADDRESS, "uninitialised read of {} bytes", Size);
    return place.bytes;
  }

  void write(unsigned lane, const uint8_t *bytes) {
    if (space == Space::Local) {
      std::memcpy(getLocal(lane), bytes, Size);
      return;
    }
    Tracked place = getTracked();
    place.tracker.write(block.order, warp.getThread(lane), place.trackerOffset,
                        Size, std::memcmp(place.bytes, bytes, Size) != 0);
    std::memcpy(place.bytes, bytes, Size);
    if (place.initialised)
      std::memset(place.initialised, 1, Size);
  }

  static constexpr auto allSet = [] {
    std::array<uint8_t, Size> flags;
    flags.fill(1);
    return flags;
  }();

  Warp &warp;
  Block &block;
  const Addressing &addressing;
  Space space = Space::Generic;
  uint64_t address = 0;
};

/// The bytes of all lanes, one lane after the other, and room to read a whole
/// word at the last of them.
using Staging =
    std::array<uint8_t, warpSize * maxAccessBytes + sizeof(uint64_t)>;

template <Access Direction, unsigned Size = 1>
void transfer(Warp &warp, const Addressing &addressing,
              const Lanes<uint64_t> &base, unsigned size, LaneMask mask,
              Staging &staging) {
  if (size == Size)
    Accessor<Size>(warp, addressing)
        .template run<Direction>(base, mask, staging.data());
  else if constexpr (Size < maxAccessBytes)
    transfer<Direction, Size * 2>(warp, addressing, base, size, mask, staging);
  else
    fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "no access has {} bytes", size);
}

void load(Warp &warp, const Instruction &instruction, LaneMask mask) {
  size_t count = instruction.operands.size() - 1;
  const Operand &base = instruction.operands.back();
  Type type = instruction.operands[0].type;
  unsigned size = count * type.getBytes();
  // Arguments are nearly always read at one address, which one lane can check.
  bool isUniform = instruction.space == Space::Param &&
                   std::ranges::count(warp[base], warp[base][0]) == warpSize;
  Staging staging = {};
  transfer<Access::Read>(warp, instruction, warp[base], size,
                         isUniform ? 1 : mask, staging);
  ElementReader extend(type);
  unsigned stride = isUniform ? 0 : size;
  for (size_t index = 0; index < count; ++index) {
    Lanes<uint64_t> values;
    for (unsigned lane = 0; lane < warpSize; ++lane) {
      uint64_t word;
      std::memcpy(&word, &staging[lane * stride + index * type.getBytes()],
                  sizeof word);
      values[lane] = extend(word);
    }
    warp.write(instruction.operands[index], values, mask);
  }
}

void store(Warp &warp, const Instruction &instruction, LaneMask mask) {
  auto sources = std::span(instruction.operands).subspan(1);
  unsigned elementBytes = sources[0].type.getBytes();
  unsigned size = sources.size() * elementBytes;
  Staging staging;
  // Each word's excess bytes are overwritten by the next.
  for (unsigned lane = 0; lane < warpSize && size <= maxAccessBytes; ++lane)
    for (size_t index = 0; index < sources.size(); ++index)
      std::memcpy(&staging[lane * size + index * elementBytes],
                  &warp[sources[index]][lane], sizeof(uint64_t));
  transfer<Access::Write>(warp, instruction, warp[instruction.operands[0]],
                          size, mask, staging);
}

/// Each lane gives the address of one row of an 8 x 8 matrix, and receives two
/// neighbours in each matrix.
template <bool Transposes>
void loadMatrices(Warp &warp, const Instruction &instruction, LaneMask mask) {
  if (mask != allLanes)
    fail(CUDA_ERROR_LAUNCH_FAILED, "ldmatrix needs all 32 lanes together");
  constexpr unsigned side = 8, rowBytes = 2 * side;
  size_t count = instruction.operands.size() - 1;
  Staging staging;
  transfer<Access::Read>(warp, instruction, warp[instruction.operands.back()],
                         rowBytes, allLanes >> (warpSize - side * count),
                         staging);
  for (size_t matrix = 0; matrix < count; ++matrix) {
    uint16_t elements[side][side];
    std::memcpy(elements, &staging[matrix * sizeof elements], sizeof elements);
    auto get = [&](unsigned row, unsigned column) -> uint64_t {
      return Transposes ? elements[column][row] : elements[row][column];
    };
    Lanes<uint64_t> values;
    for (unsigned lane = 0; lane < warpSize; ++lane)
      values[lane] =
          get(lane / 4, lane % 4 * 2) | get(lane / 4, lane % 4 * 2 + 1) << 16;
    warp.write(instruction.operands[matrix], values, mask);
  }
}

void writeTarget(Warp &warp, const AsyncCopy &copy, LaneMask mask,
                 Staging &staging) {
  transfer<Access::Write>(
      warp, {.space = Space::Shared, .addressOffset = copy.offset},
      copy.targets, copy.bytes.size() / warpSize, mask, staging);
}

/// The target holds NaNs from now until the wait, and counts as written at
/// both.
void beginCopy(Warp &warp, const Instruction &instruction, LaneMask mask) {
  const std::vector<Operand> &operands = instruction.operands;
  unsigned size = warp[operands[2]][0];
  LaneMask readers = 0;
  warp.forEachLane(mask, [&](unsigned lane) {
    uint32_t sourceSize = warp[operands.back()][lane];
    require(sourceSize == 0 || sourceSize == size,
            "the stand-in copies all of a source or none");
    readers |= LaneMask{sourceSize != 0} << lane;
  });
  Staging staging = {};
  transfer<Access::Read>(warp, instruction, warp[operands[1]], size, readers,
                         staging);
  warp.copies.push_back({mask,
                         warp[operands[0]],
                         instruction.targetOffset,
                         warp.committedGroups,
                         {staging.begin(), staging.begin() + size * warpSize}});
  staging.fill(0xff);
  writeTarget(warp, warp.copies.back(), mask, staging);
}

void commitCopies(Warp &warp, const Instruction &, LaneMask mask) {
  warp.forEachLane(mask, [&](unsigned lane) { ++warp.committedGroups[lane]; });
}

void waitForCopies(Warp &warp, const Instruction &instruction, LaneMask mask) {
  uint64_t mayRemain = warp[instruction.operands[0]][0];
  for (AsyncCopy &copy : warp.copies) {
    LaneMask due = 0;
    warp.forEachLane(mask & copy.lanes, [&](unsigned lane) {
      due |=
          LaneMask{copy.groups[lane] + mayRemain < warp.committedGroups[lane]}
          << lane;
    });
    Staging staging;
    std::ranges::copy(copy.bytes, staging.begin());
    writeTarget(warp, copy, due, staging);
    copy.lanes &= ~due;
  }
  std::erase_if(warp.copies, [](const AsyncCopy &copy) { return !copy.lanes; });
}

template <bool ToGeneric>
void convertAddress(Warp &warp, const Instruction &instruction, LaneMask mask) {
  uint64_t base = getGenericBase(instruction.space);
  Lanes<uint64_t> addresses = warp[instruction.operands[1]];
  for (uint64_t &address : addresses)
    address += ToGeneric ? base : -base;
  warp.write(instruction.operands[0], addresses, mask);
}

constexpr InstructionForm forms[] = {
    {"ld.[volatile].[global|const|shared|shared::cta|local|param].[ca|cg|cs|lu|"
     "cv].[VECTOR].STORED",
     "va", load},
    {"ld.global.[ca|cg|cs].nc.[VECTOR].STORED", "va", load},
    {"ldu.global.[VECTOR].STORED", "va", load},
    {"st.[volatile].[global|shared|shared::cta|local].[wb|cg|cs|wt].[VECTOR]."
     "STORED",
     "av", store},
    {"ldmatrix.sync.aligned.m8n8.x2.shared.b16", "2a", loadMatrices<false>},
    {"ldmatrix.sync.aligned.m8n8.x4.shared.b16", "4a", loadMatrices<false>},
    {"ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16", "2a",
     loadMatrices<true>},
    {"ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16", "4a",
     loadMatrices<true>},
    {"cp.async.ca|cg.shared.global", "aau", beginCopy},
    {"cp.async.ca|cg.shared.global", "aauu", beginCopy},
    {"cp.async.commit_group", "", commitCopies},
    {"cp.async.wait_group", "u", waitForCopies},
    {"cvta.global|const|shared|local.u64", "tt", convertAddress<true>},
    {"cvta.to.global|const|shared|local.u64", "tt", convertAddress<false>},
};

} // namespace

std::span<const InstructionForm> getMemoryForms() { return forms; }

} // namespace suffuse::standin
