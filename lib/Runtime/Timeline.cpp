//===- Timeline.cpp - What each rank did when, for Perfetto ---------------===//

#include "lib/Runtime/Timeline.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

namespace suffuse::runtime {

using Json = nlohmann::json;

/// For one rank: about 50 MB of JSON.
constexpr size_t mostEvents = 250'000;

void Timeline::add(Event event) {
  if (events.size() >= mostEvents && !event.phase) {
    ++leftOut;
    return;
  }
  event.end = Clock::now();
  events.push_back(event);
}

void Timeline::add(const fb::InstructionT &instruction,
                   Clock::time_point begin) {
  // A loop shows as its steps, and a branch as what it runs.
  if (!instruction.action.AsLoop() && !instruction.action.AsIf())
    add({.instruction = &instruction, .begin = begin});
}

void Timeline::addStep(int64_t step, Clock::time_point begin) {
  add({.step = step, .begin = begin});
}

void Timeline::addPhase(const char *name, Clock::time_point begin) {
  add({.phase = name, .begin = begin});
}

static Json describe(const fb::BundleT &bundle,
                     const fb::InstructionT &instruction) {
  const fb::ActionUnion &action = instruction.action;
  Json event = {{"cat", "compute"},
                {"name", fb::EnumNameAction(action.type)},
                {"args", {{"location", instruction.location}}}};
  auto setExchange = [&](const char *verb, int64_t index) {
    const fb::ExchangeT &exchange = *bundle.exchanges[index];
    event["cat"] = verb;
    event["name"] =
        fmt::format("{} {} #{}", verb, getName(exchange.kind), index);
    event["args"] = {{"location", exchange.location},
                     {"reason", exchange.reason}};
  };
  if (const fb::LaunchT *launch = action.AsLaunch())
    event["name"] = bundle.kernels[launch->kernel]->symbol;
  else if (const fb::LibraryCallT *call = action.AsLibraryCall())
    event["name"] = fb::EnumNameCallKind(call->kind);
  else if (const fb::StartT *start = action.AsStart())
    setExchange("start", start->exchange);
  else if (const fb::WaitT *wait = action.AsWait())
    setExchange("wait", wait->exchange);
  return event;
}

std::string Timeline::encode(const fb::BundleT &bundle, int64_t rank) const {
  std::string text;
  auto append = [&](Json event) {
    event.update({{"pid", 1}, {"tid", rank + 1}});
    text += text.empty() ? "" : ",\n";
    // Names come from the user's model, and may be any bytes.
    text += event.dump(-1, ' ', false, Json::error_handler_t::replace);
  };
  std::string track = fmt::format("rank {}", rank);
  if (leftOut > 0)
    track += fmt::format(" (without its last {} events)", leftOut);
  append({{"ph", "M"}, {"name", "thread_name"}, {"args", {{"name", track}}}});

  using Microseconds = std::chrono::duration<double, std::micro>;
  for (const auto &[instruction, phase, step, begin, end] : events) {
    Json event;
    if (instruction)
      event = describe(bundle, *instruction);
    else if (phase)
      event = {{"cat", "phase"}, {"name", phase}};
    else
      event = {{"cat", "step"}, {"name", fmt::format("step {}", step + 1)}};
    event.update({{"ph", "X"},
                  {"ts", Microseconds(begin - origin).count()},
                  {"dur", Microseconds(end - begin).count()}});
    append(std::move(event));
  }
  return text;
}

std::string joinTimelines(std::span<const std::string> encoded) {
  return fmt::format("{{\"traceEvents\": [\n{}\n]}}\n",
                     fmt::join(encoded, ",\n"));
}

} // namespace suffuse::runtime
