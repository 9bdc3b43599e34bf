//===- Handles.h - Opaque handles that can be checked ---------------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_CORE_HANDLES_H
#define SUFFUSE_TEST_CUDA_STAND_IN_CORE_HANDLES_H

#include "test/cuda-stand-in/Core/Fault.h"

#include <bit>
#include <memory>
#include <unordered_map>

namespace suffuse::standin {

/// A value that no handle of any kind has had, so stale ones are always caught.
uintptr_t takeHandleValue();

template <typename Handle, typename Object>
class Handles {
public:
  explicit Handles(const char *kind) : kind(kind) {}

  Handle add(std::shared_ptr<Object> object = std::make_shared<Object>()) {
    auto handle = std::bit_cast<Handle>(takeHandleValue());
    objects->emplace(handle, std::move(object));
    return handle;
  }

  std::shared_ptr<Object> get(Handle handle) const {
    auto found = objects->find(handle);
    if (found == objects->end())
      fail(CUDA_ERROR_INVALID_HANDLE, "the {} was destroyed or never created",
           kind);
    return found->second;
  }

  std::shared_ptr<Object> remove(Handle handle) {
    std::shared_ptr<Object> object = get(handle);
    objects->erase(handle);
    return object;
  }

private:
  using Map = std::unordered_map<Handle, std::shared_ptr<Object>>;

  const char *kind;
  /// Never freed, because the program's static destructors may still call us.
  Map *objects = new Map;
};

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_CORE_HANDLES_H
