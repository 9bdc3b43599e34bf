//===- Errors.cpp - The names of the driver's errors ----------------------===//

#include <cuda.h>

namespace {

struct ErrorText {
  CUresult code;
  const char *name;
  const char *description;
};

#define ERROR_TEXT(code, description) {code, #code, description}
constexpr ErrorText errorTexts[] = {
    ERROR_TEXT(CUDA_SUCCESS, "no error"),
    ERROR_TEXT(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    ERROR_TEXT(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    ERROR_TEXT(CUDA_ERROR_NOT_INITIALIZED, "the driver is not initialised"),
    ERROR_TEXT(CUDA_ERROR_NO_DEVICE, "no device was found"),
    ERROR_TEXT(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    ERROR_TEXT(CUDA_ERROR_INVALID_CONTEXT, "invalid context"),
    ERROR_TEXT(CUDA_ERROR_NO_BINARY_FOR_GPU, "no binary suits the device"),
    ERROR_TEXT(CUDA_ERROR_INVALID_PTX, "the PTX cannot be compiled"),
    ERROR_TEXT(CUDA_ERROR_INVALID_HANDLE, "invalid handle"),
    ERROR_TEXT(CUDA_ERROR_ILLEGAL_STATE, "not allowed in this state"),
    ERROR_TEXT(CUDA_ERROR_NOT_FOUND, "named symbol not found"),
    ERROR_TEXT(CUDA_ERROR_NOT_READY, "device not ready"),
    ERROR_TEXT(CUDA_ERROR_ILLEGAL_ADDRESS, "illegal memory access"),
    ERROR_TEXT(CUDA_ERROR_LAUNCH_TIMEOUT, "the wait timed out"),
    ERROR_TEXT(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context is destroyed"),
    ERROR_TEXT(CUDA_ERROR_ILLEGAL_INSTRUCTION, "illegal instruction"),
    ERROR_TEXT(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned address"),
    ERROR_TEXT(CUDA_ERROR_INVALID_PC, "invalid program counter"),
    ERROR_TEXT(CUDA_ERROR_LAUNCH_FAILED, "the launch failed"),
    ERROR_TEXT(CUDA_ERROR_NOT_SUPPORTED, "not supported"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "illegal during capture"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture is spoilt"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_MERGE, "two captures would merge"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "no capture began here"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "unjoined captured work"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
               "waits outside the capture"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
               "implicit wait in a capture"),
    ERROR_TEXT(CUDA_ERROR_CAPTURED_EVENT, "the event was captured"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
               "another thread's capture"),
    ERROR_TEXT(CUDA_ERROR_UNKNOWN, "unknown error"),
};
#undef ERROR_TEXT

CUresult lookUp(CUresult code, const char *ErrorText::*field,
                const char **text) {
  *text = nullptr;
  for (const ErrorText &entry : errorTexts)
    if (entry.code == code)
      *text = entry.*field;
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

} // namespace

CUresult cuGetErrorName(CUresult error, const char **text) {
  return lookUp(error, &ErrorText::name, text);
}

CUresult cuGetErrorString(CUresult error, const char **text) {
  return lookUp(error, &ErrorText::description, text);
}
