//===- Reconvergence.cpp - The order in which diverged lanes run ----------===//

#include "test/cuda-stand-in/Ptx/Reconvergence.h"

#include <algorithm>

namespace suffuse::standin {

void rankInstructions(std::vector<Instruction> &instructions) {
  struct Visit {
    uint32_t index;
    std::vector<uint32_t> successors;
  };
  std::vector<Visit> path;
  std::vector<bool> seen(instructions.size());
  auto visit = [&](uint32_t index) {
    if (seen[index])
      return;
    seen[index] = true;
    const Instruction &instruction = instructions[index];
    std::vector<uint32_t> successors = instruction.targets;
    if (instruction.guard ||
        (instruction.flow != Flow::Branch && instruction.flow != Flow::Exit))
      successors.push_back(index + 1);
    std::ranges::sort(successors);
    path.push_back({index, std::move(successors)});
  };

  // Reverse post-order. Taking the last successor first keeps the order of the
  // text where there is a choice, and so a loop ahead of its exit.
  uint32_t rank = instructions.size();
  visit(0);
  while (!path.empty()) {
    Visit &top = path.back();
    if (top.successors.empty()) {
      instructions[top.index].rank = --rank;
      path.pop_back();
      continue;
    }
    uint32_t next = top.successors.back();
    top.successors.pop_back();
    visit(next);
  }
}

} // namespace suffuse::standin
