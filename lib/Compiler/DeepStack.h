//===- DeepStack.h - Room for the compiler's recursion --------------------===//

#ifndef SUFFUSE_LIB_COMPILER_DEEPSTACK_H
#define SUFFUSE_LIB_COMPILER_DEEPSTACK_H

#include <functional>

namespace suffuse {

/// Runs `work` on a thread of its own, and throws what it throws. The caller's
/// thread may have too small a stack for a long chain of ops.
void runOnDeepStack(const std::function<void()> &work);

} // namespace suffuse

#endif // SUFFUSE_LIB_COMPILER_DEEPSTACK_H
