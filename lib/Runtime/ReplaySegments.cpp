//===- ReplaySegments.cpp - The parts of a call that can be replayed ------===//

#include "lib/Runtime/ReplaySegments.h"

#include <algorithm>

namespace suffuse::runtime {

template <typename... Actions>
static int64_t countActions(InstructionSpan instructions) {
  int64_t count = 0;
  (forEachAction<Actions>(instructions, [&](const auto &) { ++count; }), ...);
  return count;
}

static int64_t countLaunches(InstructionSpan instructions) {
  return countActions<fb::LaunchT, fb::LibraryCallT, fb::CopyT, fb::StartT>(
      instructions);
}

bool waitsForData(const fb::IfT &branch) {
  bool waits = branch.predicate != nullptr;
  for (const auto *side : {&branch.then_body, &branch.else_body})
    forEachAction<fb::IfT>(*side, [&](const fb::IfT &inner) {
      waits |= inner.predicate != nullptr;
    });
  return waits;
}

static void addExchanges(std::vector<int64_t> &exchanges,
                         InstructionSpan body) {
  for (const auto &instruction : body) {
    if (const fb::StartT *start = instruction->action.AsStart())
      exchanges.push_back(start->exchange);
    if (const fb::IfT *branch = instruction->action.AsIf();
        branch && !waitsForData(*branch)) {
      addExchanges(exchanges, branch->then_body);
      addExchanges(exchanges, branch->else_body);
    }
  }
}

ReplayPlan::ReplayPlan(const fb::BundleT &bundle) {
  for (size_t known = -1; known != cuts.size() + direct.size();) {
    known = cuts.size() + direct.size();
    for (const auto &program : bundle.programs)
      impose(*program);
  }
}

bool ReplayPlan::isCutBetween(int64_t earlier, int64_t later) const {
  auto cut = cuts.upper_bound(earlier);
  return cut != cuts.end() && *cut <= later;
}

void ReplayPlan::impose(const fb::ProgramT &program) {
  std::vector<int64_t> all;
  forEachAction<fb::StartT>(
      program.call, [&](const fb::StartT &op) { all.push_back(op.exchange); });
  if (std::ranges::adjacent_find(all, std::greater_equal()) != all.end()) {
    direct.insert(all.begin(), all.end());
    return;
  }
  auto cutBefore = [&](auto place) {
    if (place != all.begin() && place != all.end() &&
        !isCutBetween(place[-1], *place))
      cuts.insert(*place);
  };
  auto visit = [&](InstructionSpan body) {
    for (const auto &[_, isReplayable, exchanges] : findSegments(body)) {
      if (!isReplayable) {
        direct.insert(exchanges.begin(), exchanges.end());
      } else if (!exchanges.empty()) {
        cutBefore(std::ranges::lower_bound(all, exchanges.front()));
        cutBefore(std::ranges::upper_bound(all, exchanges.back()));
      }
    }
  };
  visit(program.call);
  forEachAction<fb::LoopT>(program.call,
                           [&](const fb::LoopT &loop) { visit(loop.body); });
  forEachAction<fb::IfT>(program.call, [&](const fb::IfT &branch) {
    if (!waitsForData(branch))
      return;
    visit(branch.then_body);
    visit(branch.else_body);
  });
}

std::vector<ReplaySegment>
ReplayPlan::findSegments(InstructionSpan body) const {
  std::vector<ReplaySegment> segments;
  for (size_t i = 0; i < body.size(); ++i) {
    std::vector<int64_t> own;
    addExchanges(own, body.subspan(i, 1));
    const fb::IfT *branch = body[i]->action.AsIf();
    bool isReplayable =
        !(branch && waitsForData(*branch)) &&
        countActions<fb::FillTableT, fb::FirstRowsT, fb::LoopT, fb::PutRowsT,
                     fb::CheckT, fb::PreviewT>(body.subspan(i, 1)) == 0 &&
        std::ranges::none_of(
            own, [&](int64_t exchange) { return direct.contains(exchange); }) &&
        (own.empty() || !isCutBetween(own.front(), own.back()));
    if (segments.empty() || segments.back().isReplayable != isReplayable ||
        (!own.empty() && !segments.back().exchanges.empty() &&
         isCutBetween(segments.back().exchanges.back(), own.front())))
      segments.push_back({body.subspan(i, 0), isReplayable});
    auto &[instructions, _, exchanges] = segments.back();
    instructions = {instructions.data(), instructions.size() + 1};
    exchanges.insert(exchanges.end(), own.begin(), own.end());
  }
  for (ReplaySegment &segment : segments)
    if (segment.exchanges.empty() && countLaunches(segment.instructions) < 2)
      segment.isReplayable = false;
  return segments;
}

bool isWorthReplaying(const fb::BundleT &bundle) {
  // Saved values move from call to call, and not in all processes alike.
  if (!bundle.saved.empty())
    return false;
  // A pipeline's sends outlast their step.
  if (std::ranges::any_of(bundle.exchanges, [](const auto &exchange) {
        return exchange->kind == fb::ExchangeKind::Send;
      }))
    return false;
  // A launch takes the host about as long as it takes a GPU to copy this.
  constexpr int64_t bytesOfLaunch = 4 << 20;
  Mesh mesh = fromSchema(*bundle.mesh);
  int64_t cost = 1;
  for (const auto *ports : {&bundle.inputs, &bundle.outputs})
    for (const auto &port : *ports)
      cost += 1 + getLocalBytes(*port, mesh, 0) / bytesOfLaunch;
  return std::ranges::any_of(bundle.programs, [&](const auto &program) {
    return countActions<fb::LoopT>(program->call) > 0 ||
           countLaunches(program->call) > cost;
  });
}

/// The branches of an inner loop test another table.
static void addBranchColumns(std::set<int64_t> &columns, InstructionSpan body) {
  for (const auto &instruction : body) {
    if (const fb::IfT *branch = instruction->action.AsIf()) {
      if (!branch->predicate)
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
