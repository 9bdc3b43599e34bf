//===- CpuDevice.h - Host memory, compiled kernels and oneDNN -------------===//

#ifndef SUFFUSE_LIB_RUNTIME_CPU_CPUDEVICE_H
#define SUFFUSE_LIB_RUNTIME_CPU_CPUDEVICE_H

#include "lib/Runtime/Device.h"

namespace suffuse::runtime {

/// A device of `threads` threads, of which the calling thread is the first.
std::unique_ptr<Device> makeCpuDevice(int64_t threads);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CPU_CPUDEVICE_H
