//===- CpuDevice.h - Host memory, compiled kernels and oneDNN -------------===//

#ifndef SUFFUSE_LIB_RUNTIME_CPU_CPUDEVICE_H
#define SUFFUSE_LIB_RUNTIME_CPU_CPUDEVICE_H

#include "lib/Runtime/Device.h"
#include "lib/Runtime/HostCode.h"

namespace suffuse::runtime {

/// A device of `threads` threads, of which the calling thread is the first.
std::unique_ptr<Device> makeCpuDevice(const fb::BundleT &bundle,
                                      const HostCode &hostCode,
                                      int64_t threads);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CPU_CPUDEVICE_H
