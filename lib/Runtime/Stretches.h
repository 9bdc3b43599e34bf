//===- Stretches.h - The parts of a step that a device can replay ---------===//

#ifndef SUFFUSE_LIB_RUNTIME_STRETCHES_H
#define SUFFUSE_LIB_RUNTIME_STRETCHES_H

#include "lib/Runtime/Instructions.h"

#include <algorithm>
#include <set>

namespace suffuse::runtime {

struct Stretch {
  InstructionSpan instructions;
  /// Whether it does the same in all steps that take the same branches, touches
  /// no host memory, and waits for just the exchanges that it starts.
  bool isReplayable = false;
};

template <typename... Actions>
bool holdsAny(InstructionSpan instructions) {
  bool isFound = false;
  (forEachAction<Actions>(instructions, [&](const auto &) { isFound = true; }),
   ...);
  return isFound;
}

/// Whether each wait follows its start, and no exchange is left under way.
inline bool isClosed(InstructionSpan instructions) {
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

/// Cuts the body of a loop wherever the host has to take part.
inline std::vector<Stretch> findStretches(InstructionSpan body) {
  std::vector<Stretch> stretches;
  for (size_t i = 0; i < body.size(); ++i) {
    bool needsHost = holdsAny<fb::FillTableT, fb::FirstRowsT, fb::LoopT,
                              fb::PutRowsT, fb::CheckT>(body.subspan(i, 1));
    if (stretches.empty() || stretches.back().isReplayable == needsHost)
      stretches.push_back({body.subspan(i, 0), !needsHost});
    InstructionSpan &open = stretches.back().instructions;
    open = {open.data(), open.size() + 1};
  }
  if (std::ranges::all_of(stretches, isClosed, &Stretch::instructions))
    return stretches;
  return {{body}};
}

/// The branches of an inner loop test another table.
inline void addBranchColumns(std::set<int64_t> &columns, InstructionSpan body) {
  for (const auto &instruction : body) {
    if (const fb::IfT *branch = instruction->action.AsIf()) {
      columns.insert(branch->column);
      addBranchColumns(columns, branch->then_body);
      addBranchColumns(columns, branch->else_body);
    }
  }
}

/// The columns of a table that the branches of its loops test, on any rank.
inline std::vector<int64_t> findBranchColumns(const fb::BundleT &bundle,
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

#endif // SUFFUSE_LIB_RUNTIME_STRETCHES_H
