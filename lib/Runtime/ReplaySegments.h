//===- ReplaySegments.h - The parts of a call that a device can replay ----===//
//
// A rank's instructions are cut wherever its host has to take part. But ranks
// that share an exchange must record and replay it together, so a cut on one
// rank is a cut on all. They find it by the exchanges, which are numbered in
// the order in which all ranks start them.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_REPLAYSEGMENTS_H
#define SUFFUSE_LIB_RUNTIME_REPLAYSEGMENTS_H

#include "lib/Runtime/Instructions.h"

#include <set>

namespace suffuse::runtime {

struct ReplaySegment {
  InstructionSpan instructions;
  /// Whether it does the same whenever the same branches are taken, and touches
  /// no host memory.
  bool isReplayable = false;
  /// Those that it starts outside loops, in order.
  std::vector<int64_t> exchanges;
};

class ReplayPlan {
public:
  explicit ReplayPlan(const fb::BundleT &bundle);

  /// For the call part of any of the bundle's programs, or a loop's body.
  std::vector<ReplaySegment> findSegments(InstructionSpan body) const;

private:
  bool isCutBetween(int64_t earlier, int64_t later) const;
  /// Adds what other ranks must do because of this program.
  void impose(const fb::ProgramT &program);

  /// No segment holds both one of these exchanges and an earlier one.
  std::set<int64_t> cuts;
  /// The exchanges that no rank replays.
  std::set<int64_t> direct;
};

/// Whether replaying saves more than it costs to copy the inputs and outputs to
/// addresses that never change.
bool isWorthReplaying(const fb::BundleT &bundle);

/// The columns of a table that the branches of its loops test, on any rank.
std::vector<int64_t> findBranchColumns(const fb::BundleT &bundle,
                                       int64_t table);

/// Whether `branch`, or one within it, has the host wait for a predicate. Its
/// sides are then cut into segments as the body of a loop is.
bool waitsForData(const fb::IfT &branch);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_REPLAYSEGMENTS_H
