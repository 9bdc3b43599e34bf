//===- Reasons.h - Why a value is resharded, in the user's terms ----------===//

#ifndef SUFFUSE_LIB_INFER_REASONS_H
#define SUFFUSE_LIB_INFER_REASONS_H

#include "lib/Infer/Partitions.h"

namespace suffuse {

/// As in `'h' and 'w'`.
std::string nameAxes(const Mesh &mesh, const Axes &axes);

/// The line to blame for taking the operand from the layout `from`.
Location locateReshard(OpOperand &use, const dist::Layout &from);

std::string explainReshard(OpOperand &use, const dist::Layout &from,
                           const dist::Layout &to, const Mesh &mesh);

} // namespace suffuse

#endif // SUFFUSE_LIB_INFER_REASONS_H
