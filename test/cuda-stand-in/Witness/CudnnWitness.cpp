//===- CudnnWitness.cpp - Puts a program's descriptors to real cuDNN ------===//
//
// It goes by cuDNN's name, and passes every call about a descriptor on to the
// library at SUFFUSE_WITNESS_CUDNN. That needs no GPU, since a device that is
// described in JSON, here by SUFFUSE_WITNESS_DEVICE, can replace a handle. An
// engine that compiles its kernel gets as far as asking the driver to load it,
// which counts as a plan. Nothing is executed.
//
//===----------------------------------------------------------------------===//

#include <cudnn.h>

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>

namespace {

const char *getSetting(const char *name) {
  const char *value = std::getenv(name);
  if (!value)
    std::abort();
  return value;
}

void *findReal(const char *name) {
  static void *library =
      dlopen(getSetting("SUFFUSE_WITNESS_CUDNN"), RTLD_NOW | RTLD_DEEPBIND);
  if (!library)
    std::abort();
  return dlsym(library, name);
}

#define REAL(function)                                                         \
  reinterpret_cast<decltype(&(function))>(findReal(#function))

/// Null if cuDNN refuses the description.
cudnnBackendDescriptor_t getDevice() {
  static cudnnBackendDescriptor_t device = [] {
    const char *json = getSetting("SUFFUSE_WITNESS_DEVICE");
    cudnnBackendDescriptor_t made = nullptr;
    REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR,
                                       &made);
    REAL(cudnnBackendSetAttribute)(made,
                                   CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                   CUDNN_TYPE_CHAR, std::strlen(json), json);
    return REAL(cudnnBackendFinalize)(made) == CUDNN_STATUS_SUCCESS ? made
                                                                    : nullptr;
  }();
  return device;
}

cudnnStatus_t setDevice(cudnnBackendDescriptor_t descriptor,
                        cudnnBackendAttributeName_t name) {
  cudnnBackendDescriptor_t device = getDevice();
  return REAL(cudnnBackendSetAttribute)(descriptor, name,
                                        CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                        static_cast<void *>(&device));
}

/// The plan whose kernel was compiled last, and could not be loaded.
thread_local cudnnBackendDescriptor_t unloadedPlan = nullptr;

} // namespace

size_t cudnnGetVersion() { return REAL(cudnnGetVersion)(); }

const char *cudnnGetErrorString(cudnnStatus_t status) {
  return REAL(cudnnGetErrorString)(status);
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
  *handle = static_cast<cudnnHandle_t>(getDevice());
  return *handle ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t) { return CUDNN_STATUS_SUCCESS; }

cudnnStatus_t cudnnSetStream(cudnnHandle_t, cudaStream_t) {
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t
cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind,
                             cudnnBackendDescriptor_t *descriptor) {
  cudnnStatus_t status = REAL(cudnnBackendCreateDescriptor)(kind, descriptor);
  if (status == CUDNN_STATUS_SUCCESS &&
      kind == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
    return setDevice(*descriptor, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP);
  return status;
}

cudnnStatus_t
cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  if (descriptor == unloadedPlan)
    unloadedPlan = nullptr;
  return REAL(cudnnBackendDestroyDescriptor)(descriptor);
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type,
                                       int64_t count, const void *values) {
  if (name == CUDNN_ATTR_OPERATIONGRAPH_HANDLE)
    return CUDNN_STATUS_SUCCESS;
  if (name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE)
    return setDevice(descriptor, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP);
  return REAL(cudnnBackendSetAttribute)(descriptor, name, type, count, values);
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  cudnnStatus_t status = REAL(cudnnBackendFinalize)(descriptor);
  if (status != CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER)
    return status;
  unloadedPlan = descriptor;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type,
                                       int64_t room, int64_t *count,
                                       void *values) {
  // Its workspace stays unknown, and the caller's value as it was.
  if (descriptor == unloadedPlan)
    return CUDNN_STATUS_SUCCESS;
  return REAL(cudnnBackendGetAttribute)(descriptor, name, type, room, count,
                                        values);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t, cudnnBackendDescriptor_t,
                                  cudnnBackendDescriptor_t) {
  return CUDNN_STATUS_SUCCESS;
}
