//===- Preview.h - A picture of a result ----------------------------------===//

#ifndef SUFFUSE_TOOLS_SUFFUSE_RUN_PREVIEW_H
#define SUFFUSE_TOOLS_SUFFUSE_RUN_PREVIEW_H

#include "suffuse/Runtime.h"

namespace suffuse::runtime {

/// Throws unless `port` is something that `drawPreview` can show.
void checkPreviewable(const Port &port);

/// A PNG of the last two dimensions of the first sample. Three channels are
/// shown as RGB. Otherwise the first channel is a height, in shaded relief.
std::vector<uint8_t> drawPreview(const Port &port,
                                 std::span<const std::byte> elements);

} // namespace suffuse::runtime

#endif // SUFFUSE_TOOLS_SUFFUSE_RUN_PREVIEW_H
