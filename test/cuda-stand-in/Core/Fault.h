//===- Fault.h - A broken rule, on its way to the API boundary ------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_CORE_FAULT_H
#define SUFFUSE_TEST_CUDA_STAND_IN_CORE_FAULT_H

#include <cuda.h>
#include <fmt/format.h>

#include <stdexcept>
#include <string>

namespace suffuse::standin {

/// Something that a correct program never does. An error that it can meet, such
/// as a full device, is an ordinary status instead.
class Fault : public std::runtime_error {
public:
  Fault(CUresult code, const std::string &message)
      : std::runtime_error(message), code(code) {}

  CUresult getCode() const { return code; }
  /// The same fault, with the place where it happened in front.
  Fault within(std::string_view place) const {
    return {code, fmt::format("{}: {}", place, what())};
  }

private:
  CUresult code;
};

/// An error that a correct program can meet, found far from the API boundary.
struct Refusal {
  CUresult code;
};

template <typename... Args>
[[noreturn]] void fail(CUresult code, fmt::format_string<Args...> format,
                       Args &&...args) {
  throw Fault(code, fmt::format(format, std::forward<Args>(args)...));
}

/// Checks one clause of a call's contract.
template <typename... Args>
void require(bool holds, fmt::format_string<Args...> format, Args &&...args) {
  if (!holds)
    fail(CUDA_ERROR_INVALID_VALUE, format, std::forward<Args>(args)...);
}

/// What a pointer argument points to, which must not be null.
template <typename T>
T &deref(T *pointer) {
  if (!pointer)
    fail(CUDA_ERROR_INVALID_VALUE, "a required pointer is null");
  return *pointer;
}

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_CORE_FAULT_H
