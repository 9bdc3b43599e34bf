//===- Validate.h - Holds a bundle to what its schema promises ------------===//

#ifndef SUFFUSE_LIB_BUNDLE_VALIDATE_H
#define SUFFUSE_LIB_BUNDLE_VALIDATE_H

#include "lib/Bundle/Bundle_generated.h"

namespace suffuse {

/// Throws unless every index is in range, every buffer lies inside its space,
/// and every instruction has operands of the right shape, so that the runtime
/// need not check again. What a kernel does with its buffers cannot be checked.
void validateBundle(const fb::BundleT &bundle);

} // namespace suffuse

#endif // SUFFUSE_LIB_BUNDLE_VALIDATE_H
