//===- ReplaySegments.h - The parts of a step that a device can replay ----===//

#ifndef SUFFUSE_LIB_RUNTIME_REPLAYSEGMENTS_H
#define SUFFUSE_LIB_RUNTIME_REPLAYSEGMENTS_H

#include "lib/Runtime/Instructions.h"

namespace suffuse::runtime {

struct ReplaySegment {
  InstructionSpan instructions;
  /// Whether it does the same in all steps that take the same branches, touches
  /// no host memory, and waits for just the exchanges that it starts.
  bool isReplayable = false;
};

/// Cuts the body of a loop wherever the host has to take part.
std::vector<ReplaySegment> findReplaySegments(InstructionSpan body);

/// The columns of a table that the branches of its loops test, on any rank.
std::vector<int64_t> findBranchColumns(const fb::BundleT &bundle,
                                       int64_t table);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_REPLAYSEGMENTS_H
