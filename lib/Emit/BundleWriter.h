//===- BundleWriter.h - A planned module as a bundle ----------------------===//

#ifndef SUFFUSE_LIB_EMIT_BUNDLEWRITER_H
#define SUFFUSE_LIB_EMIT_BUNDLEWRITER_H

#include "dialects/Plan/Plan.h"
#include "lib/Bundle/Schema.h"

namespace suffuse {

/// All of the bundle except its target and its code.
fb::BundleT writeBundle(ModuleOp module);

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_BUNDLEWRITER_H
