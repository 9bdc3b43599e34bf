//===- Memory.cpp - The memory of every device ----------------------------===//

#include "test/cuda-stand-in/Core/Memory.h"
#include "test/cuda-stand-in/Core/Fault.h"
#include "test/cuda-stand-in/Core/HostAccessTrap.h"

#include <sys/mman.h>

#include <cstring>

namespace suffuse::standin {
namespace {

constexpr uint64_t regionBytes = uint64_t{1} << 39;
/// All that cuMemAlloc promises. No address is aligned any better.
constexpr uint64_t promisedAlignment = 256;
/// Keeps allocations apart, so that an overrun does not land in the next one.
constexpr uint64_t gapBytes = uint64_t{1} << 20;

uint64_t getAddressAfter(uint64_t end) {
  return (end / gapBytes + 2) * gapBytes + promisedAlignment;
}

/// Zeros, of which the host commits only the pages that are touched.
uint8_t *mapZeros(size_t size) {
  void *bytes = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(bytes != MAP_FAILED, "the host cannot hold {} bytes", size);
  return static_cast<uint8_t *>(bytes);
}

} // namespace

void Allocation::Unmap::operator()(uint8_t *bytes) const {
  munmap(bytes, size);
}

Allocation::Allocation(Range range, int device)
    : range(range), device(device),
      storage(mapZeros(2 * range.size()), Unmap{2 * range.size()}) {}

Memory::Memory(uint64_t bytesPerDevice)
    : bytesPerDevice(bytesPerDevice), region(reserveTrappedRegion(regionBytes)),
      nextAddress(getAddressAfter(region.begin)) {}

std::optional<uint64_t> Memory::allocate(int device, uint64_t size) {
  if (size > getFreeBytes(device))
    return std::nullopt;
  // Addresses are reused as late as possible, to catch stale pointers.
  for (uint64_t address : {nextAddress, getAddressAfter(region.begin)}) {
    for (const auto &[begin, other] : allocations)
      if (begin < address + size + gapBytes)
        address = std::max(address, getAddressAfter(other.getRange().end));
    if (address + size > region.end)
      continue;
    allocations.try_emplace(address, Range{address, address + size}, device);
    nextAddress = getAddressAfter(address + size);
    return address;
  }
  return std::nullopt;
}

void Memory::free(int device, uint64_t address) {
  require(locate(device, address, 1).getRange().begin == address,
          "{:#x} is not the start of an allocation", address);
  allocations.erase(address);
}

void Memory::freeAll(int device) {
  std::erase_if(allocations, [&](const auto &entry) {
    return entry.second.getDevice() == device;
  });
}

uint64_t Memory::getFreeBytes(int device) const {
  uint64_t bytes = bytesPerDevice;
  for (const auto &[address, allocation] : allocations)
    if (allocation.getDevice() == device)
      bytes -= allocation.getRange().size();
  return bytes;
}

bool Memory::isDeviceAddress(const void *pointer) const {
  return reinterpret_cast<uint64_t>(pointer) - region.begin < region.size();
}

Allocation &Memory::findNearest(uint64_t address) {
  auto next = allocations.upper_bound(address + gapBytes / 2);
  if (next == allocations.begin() ||
      address > std::prev(next)->second.getRange().end + gapBytes / 2)
    fail(CUDA_ERROR_ILLEGAL_ADDRESS,
         "out of bounds: {:#x} is in no live device allocation", address);
  return std::prev(next)->second;
}

Allocation &Memory::locate(int device, uint64_t address, uint64_t size) {
  Allocation &nearest = findNearest(address);
  Range range = nearest.getRange();
  if (!nearest.contains(address, size))
    fail(CUDA_ERROR_ILLEGAL_ADDRESS,
         "out of bounds: {} bytes at {:#x}, offset {} of an allocation of {}",
         size, address, static_cast<int64_t>(address - range.begin),
         range.size());
  if (nearest.getDevice() != device)
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "{:#x} belongs to device {}, not {}",
         address, nearest.getDevice(), device);
  return nearest;
}

Allocation &Memory::use(const Operation &operation, int device, Range range,
                        Access access) {
  Allocation &allocation = locate(device, range.begin, range.size());
  allocation.getHistory().record(operation, range, access);
  return allocation;
}

const uint8_t *Memory::read(const Operation &operation, Range range) {
  Allocation &allocation =
      use(operation, operation.work->device, range, Access::Read);
  const uint8_t *flags = allocation.getInitialisedFlags(range.begin);
  if (const void *hole = std::memchr(flags, 0, range.size())) {
    uint64_t address =
        range.begin + (static_cast<const uint8_t *>(hole) - flags);
    fail(CUDA_ERROR_ILLEGAL_ADDRESS,
         "uninitialised read at {:#x}, offset {} of its allocation", address,
         address - allocation.getRange().begin);
  }
  return allocation.getBytes(range.begin);
}

uint8_t *Memory::write(const Operation &operation, Range range) {
  Allocation &allocation =
      use(operation, operation.work->device, range, Access::Write);
  std::memset(allocation.getInitialisedFlags(range.begin), 1, range.size());
  return allocation.getBytes(range.begin);
}

void Memory::clobber(const Operation &operation, Range range) {
  Allocation &allocation =
      use(operation, operation.work->device, range, Access::Write);
  std::memset(allocation.getInitialisedFlags(range.begin), 0, range.size());
}

void Memory::copy(const CopyEnd &target, const CopyEnd &source, uint64_t size) {
  require(target.address + size <= source.address ||
              source.address + size <= target.address,
          "the {} bytes at {:#x} overlap their copy at {:#x}", size,
          source.address, target.address);
  Allocation &from = use(source.operation, source.device,
                         {source.address, source.address + size}, Access::Read);
  Allocation &to = use(target.operation, target.device,
                       {target.address, target.address + size}, Access::Write);
  std::memcpy(to.getBytes(target.address), from.getBytes(source.address), size);
  std::memcpy(to.getInitialisedFlags(target.address),
              from.getInitialisedFlags(source.address), size);
}

std::string Memory::save(const Operation &operation, Range range) {
  Allocation &from =
      use(operation, operation.work->device, range, Access::Read);
  std::string saved;
  for (const uint8_t *start :
       {from.getBytes(range.begin), from.getInitialisedFlags(range.begin)})
    saved.append(start, start + range.size());
  return saved;
}

void Memory::restore(const Operation &operation, Range range,
                     std::string_view saved) {
  Allocation &to = use(operation, operation.work->device, range, Access::Write);
  require(saved.size() == 2 * range.size(), "a message was cut short");
  std::memcpy(to.getBytes(range.begin), saved.data(), range.size());
  std::memcpy(to.getInitialisedFlags(range.begin), saved.data() + range.size(),
              range.size());
}

} // namespace suffuse::standin
