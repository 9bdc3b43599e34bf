//===- Instructions.h - Looks through a program's instructions ------------===//

#ifndef SUFFUSE_LIB_RUNTIME_INSTRUCTIONS_H
#define SUFFUSE_LIB_RUNTIME_INSTRUCTIONS_H

#include "lib/Bundle/Schema.h"

namespace suffuse::runtime {

using InstructionSpan = std::span<const std::unique_ptr<fb::InstructionT>>;

/// Calls `visit` with each action of one type, in loops and branches too.
template <typename Action>
void forEachAction(InstructionSpan instructions, const auto &visit) {
  for (const auto &instruction : instructions) {
    visitAction(*instruction, [&]<typename Found>(const Found &action) {
      if constexpr (std::is_same_v<Found, Action>)
        visit(action);
      if constexpr (std::is_same_v<Found, fb::LoopT>)
        forEachAction<Action>(action.body, visit);
      if constexpr (std::is_same_v<Found, fb::IfT>) {
        forEachAction<Action>(action.then_body, visit);
        forEachAction<Action>(action.else_body, visit);
      }
    });
  }
}

/// None for an operand that is absent.
inline std::span<const int64_t>
getStrides(const std::unique_ptr<fb::BufferT> &buffer) {
  return buffer ? buffer->strides : std::span<const int64_t>();
}

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_INSTRUCTIONS_H
