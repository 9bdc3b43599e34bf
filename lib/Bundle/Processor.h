//===- Processor.h - Whether this machine can run a bundle's code ---------===//

#ifndef SUFFUSE_LIB_BUNDLE_PROCESSOR_H
#define SUFFUSE_LIB_BUNDLE_PROCESSOR_H

#include <span>
#include <string>
#include <string_view>

namespace suffuse {

/// As in `Bundle.host_architecture`.
std::string_view getHostArchitecture();

/// Throws if this processor is of another architecture or is known to lack one
/// of `features`. LLVM keeps adding names, so unknown ones are ignored.
void checkProcessor(std::string_view architecture,
                    std::span<const std::string> features);

/// 90 for "sm_90". Throws for a name of any other form.
int parseGpuArchitecture(std::string_view name);

} // namespace suffuse

#endif // SUFFUSE_LIB_BUNDLE_PROCESSOR_H
