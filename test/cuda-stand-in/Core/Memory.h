//===- Memory.h - The memory of every device ------------------------------===//
//
// Device addresses lie in a region that the host can neither read nor write.
// The bytes themselves are elsewhere, each with a flag that says whether
// anything has written it.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_CORE_MEMORY_H
#define SUFFUSE_TEST_CUDA_STAND_IN_CORE_MEMORY_H

#include "test/cuda-stand-in/Core/AccessHistory.h"

#include <optional>

namespace suffuse::standin {

class Allocation {
public:
  Allocation(Range range, int device);

  Range getRange() const { return range; }
  int getDevice() const { return device; }
  bool contains(uint64_t address, uint64_t size) const {
    return address >= range.begin && address <= range.end &&
           size <= range.end - address;
  }

  /// Unchecked views, for callers that do their own checks.
  uint8_t *getBytes(uint64_t address) {
    return storage.get() + (address - range.begin);
  }
  uint8_t *getInitialisedFlags(uint64_t address) {
    return getBytes(address) + range.size();
  }
  AccessHistory &getHistory() { return history; }

private:
  struct Unmap {
    size_t size;
    void operator()(uint8_t *bytes) const;
  };

  Range range;
  int device;
  std::unique_ptr<uint8_t, Unmap> storage;
  AccessHistory history;
};

class Memory {
public:
  explicit Memory(uint64_t bytesPerDevice);

  /// Returns nothing when the device is full.
  std::optional<uint64_t> allocate(int device, uint64_t size);
  void free(int device, uint64_t address);
  void freeAll(int device);
  uint64_t getFreeBytes(int device) const;

  bool isDeviceAddress(const void *pointer) const;
  /// The allocation that `address` lies in or just beside, on any device.
  Allocation &findNearest(uint64_t address);
  /// The allocation of `device` that holds all these bytes, or a fault.
  Allocation &locate(int device, uint64_t address, uint64_t size);

  /// Checked accesses on behalf of an operation, to its own device.
  const uint8_t *read(const Operation &operation, Range range);
  uint8_t *write(const Operation &operation, Range range);
  /// A write that leaves nothing worth reading, as to a workspace.
  void clobber(const Operation &operation, Range range);

  struct CopyEnd {
    const Operation &operation;
    int device;
    uint64_t address;
  };
  /// Uninitialised bytes may be copied, and stay so.
  void copy(const CopyEnd &target, const CopyEnd &source, uint64_t size);
  /// The two halves of a copy, for one between processes.
  std::string save(const Operation &operation, Range range);
  void restore(const Operation &operation, Range range, std::string_view saved);

private:
  Allocation &use(const Operation &operation, int device, Range range,
                  Access access);

  uint64_t bytesPerDevice;
  Range region;
  uint64_t nextAddress;
  std::map<uint64_t, Allocation> allocations;
};

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_CORE_MEMORY_H
