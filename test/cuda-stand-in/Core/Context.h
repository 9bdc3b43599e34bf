//===- Context.h - Primary contexts, and which is current -----------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_CORE_CONTEXT_H
#define SUFFUSE_TEST_CUDA_STAND_IN_CORE_CONTEXT_H

#include "test/cuda-stand-in/Core/Operation.h"

#include <cuda.h>

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

namespace suffuse::standin {

class Stream;

/// A device's primary context, from its first retain to its last release.
struct Context {
  int device = 0;
  int retainCount = 0;
  std::shared_ptr<Stream> legacyStream;
  std::vector<Stream *> streams;
  /// The end of the work that destroyed streams left behind.
  Clock destroyedStreams;
};

CUcontext retainPrimaryContext(int device);
void releasePrimaryContext(int device);
/// Faults unless `handle` names a context that is retained.
std::shared_ptr<Context> getContext(CUcontext handle);

/// The calling thread's contexts. The last is current.
std::vector<CUcontext> &getContextStack();
std::optional<int> findCurrentDevice();
/// Faults if there is none.
std::shared_ptr<Context> getCurrentContext();
/// Faults unless `owner`, the context of some `kind` of object, is current.
void requireCurrent(const Context &owner, std::string_view kind);

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_CORE_CONTEXT_H
