//===- Links.h - The figures that the user gives for mesh axes ------------===//

#ifndef SUFFUSE_LIB_INFER_LINKS_H
#define SUFFUSE_LIB_INFER_LINKS_H

#include "dialects/Dist/Layout.h"

#include <map>

namespace suffuse {

/// In seconds, and in bytes for each second.
struct LinkFigures {
  double latency, bandwidth;
};

/// By mesh axis.
using Links = std::map<int64_t, LinkFigures>;

/// Each entry is AXIS=SECONDS:BYTES_PER_SECOND.
FailureOr<Links> parseLinks(ArrayRef<std::string> entries, dist::MeshOp op);

} // namespace suffuse

#endif // SUFFUSE_LIB_INFER_LINKS_H
