//===- ReplaySegments.cpp - The parts of a step that a device can replay --===//

#include "lib/Runtime/ReplaySegments.h"

#include <algorithm>
#include <set>

namespace suffuse::runtime {

template <typename... Actions>
static bool holdsAny(InstructionSpan instructions) {
  bool isFound = false;
  (forEachAction<Actions>(instructions, [&](const auto &) { isFound = true; }),
   ...);
  return isFound;
}

/// Whether each wait follows its start, and no exchange is left under way.
static bool isClosed(InstructionSpan instructions) {
  std::set<int64_t> started;
  for (const auto &instruction : instructions) {
    const fb::ActionUnion &action = instruction->action;
    if (const fb::StartT *start = action.AsStart())
      started.insert(start->exchange);
    if (const fb::WaitT *wait = action.AsWait();
        wait && started.erase(wait->exchange) == 0)
      return false;
    if (const fb::IfT *branch = action.AsIf();
        branch && !(isClosed(branch->then_body) && isClosed(branch->else_body)))
      return false;
  }
  return started.empty();
}

std::vector<ReplaySegment> findReplaySegments(InstructionSpan body) {
  std::vector<ReplaySegment> segments;
  for (size_t i = 0; i < body.size(); ++i) {
    bool needsHost = holdsAny<fb::FillTableT, fb::FirstRowsT, fb::LoopT,
                              fb::PutRowsT, fb::CheckT>(body.subspan(i, 1));
    if (segments.empty() || segments.back().isReplayable == needsHost)
      segments.push_back({body.subspan(i, 0), !needsHost});
    InstructionSpan &open = segments.back().instructions;
    open = {open.data(), open.size() + 1};
  }
  if (std::ranges::all_of(segments, isClosed, &ReplaySegment::instructions))
    return segments;
  return {{body}};
}

/// The branches of an inner loop test another table.
static void addBranchColumns(std::set<int64_t> &columns, InstructionSpan body) {
  for (const auto &instruction : body) {
    if (const fb::IfT *branch = instruction->action.AsIf()) {
      columns.insert(branch->column);
      addBranchColumns(columns, branch->then_body);
      addBranchColumns(columns, branch->else_body);
    }
  }
}

std::vector<int64_t> findBranchColumns(const fb::BundleT &bundle,
                                       int64_t table) {
  std::set<int64_t> columns;
  for (const auto &program : bundle.programs)
    forEachAction<fb::LoopT>(program->call, [&](const fb::LoopT &loop) {
      if (loop.table_index == table)
        addBranchColumns(columns, loop.body);
    });
  return {columns.begin(), columns.end()};
}

} // namespace suffuse::runtime
