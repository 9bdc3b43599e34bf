//===- Parts.h - What one process holds of an input or an output ----------===//

#ifndef SUFFUSE_LIB_RUNTIME_PARTS_H
#define SUFFUSE_LIB_RUNTIME_PARTS_H

#include "lib/Bundle/Schema.h"
#include "suffuse/Runtime.h"

namespace suffuse::runtime {

std::vector<Port>
listPorts(const std::vector<std::unique_ptr<fb::PortT>> &stored);

Part makeWholePart(std::span<const int64_t> shape);
Part findPart(const fb::PortT &port, const Mesh &mesh, int64_t rank);

/// The boxes of `part`, each with the whole tensor as its source.
std::vector<Piece> listPieces(const Part &part);
/// The same for what `rank` delivers of an output. Of the ranks that hold an
/// element, exactly one does.
std::vector<Piece> listDeliveredPieces(const fb::PortT &port, const Mesh &mesh,
                                       int64_t rank);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_PARTS_H
