//===- StaleWork.cpp - What to prepare again when some weights change -----===//
//
// A LoRA is a small part of a model, and so is what depends on it.
//  1. Go forward, and mark each instruction that reads a changed weight, or
//     what a marked one has written.
//  2. Add the instructions that write their temporaries, which the arena has
//     lost, and all other writers of a prepared value that they write, which
//     may get new memory.
//
//===----------------------------------------------------------------------===//

#include "lib/Runtime/StaleWork.h"

#include <algorithm>
#include <map>

namespace suffuse::runtime {

namespace {
struct Accesses {
  std::vector<const fb::BufferT *> reads, writes;
  std::optional<int64_t> readTable, filledTable;
};

/// Which instructions may have written the bytes that the arena has now.
class ArenaWriters {
public:
  void find(const fb::BufferT &buffer, std::vector<size_t> &found) const {
    int64_t end = buffer.offset + getSpanBytes(buffer);
    for (const Write &write : writes)
      if (write.begin < end && buffer.offset < write.end)
        found.push_back(write.instruction);
  }

  void add(const fb::BufferT &buffer, size_t instruction) {
    Write fresh{buffer.offset, buffer.offset + getSpanBytes(buffer),
                instruction};
    // What lies in a buffer's gaps stays.
    if (fresh.end - fresh.begin ==
        countElements(buffer.shape) * getElementSize(buffer.dtype)) {
      std::vector<Write> rest;
      for (auto [begin, end, writer] : writes) {
        if (begin < fresh.begin)
          rest.push_back({begin, std::min(end, fresh.begin), writer});
        if (end > fresh.end)
          rest.push_back({std::max(begin, fresh.end), end, writer});
      }
      writes = std::move(rest);
    }
    writes.push_back(fresh);
  }

private:
  struct Write {
    int64_t begin, end;
    size_t instruction;
  };
  std::vector<Write> writes;
};
} // namespace

static Accesses listAccesses(const fb::BundleT &bundle,
                             const fb::InstructionT &instruction) {
  Accesses found;
  auto append = [](auto &list, const auto &buffers) {
    for (const auto &buffer : buffers)
      list.push_back(buffer.get());
  };
  visitAction(instruction, [&]<typename Action>(const Action &action) {
    if constexpr (std::is_same_v<Action, fb::LaunchT>) {
      std::span buffers(action.buffers);
      size_t results = std::min<size_t>(bundle.kernels[action.kernel]->results,
                                        buffers.size());
      append(found.reads, buffers.first(buffers.size() - results));
      append(found.writes, buffers.last(results));
    } else if constexpr (std::is_same_v<Action, fb::LibraryCallT>) {
      append(found.reads, action.inputs);
      append(found.writes, action.outputs);
    } else if constexpr (std::is_same_v<Action, fb::CopyT>) {
      found = {{action.source.get()}, {action.target.get()}};
    } else if constexpr (std::is_same_v<Action, fb::FillTableT>) {
      append(found.reads, action.inputs);
      found.filledTable = action.table_index;
    } else if constexpr (std::is_same_v<Action, fb::FirstRowsT>) {
      found = {.writes = {action.rows.get()}, .readTable = action.table_index};
    } else if constexpr (std::is_same_v<Action, fb::CheckT>) {
      found.reads = {action.holds.get()};
      append(found.reads, action.shown);
    }
    // A valid prepare part holds no other instruction that does anything.
  });
  return found;
}

StaleWork::StaleWork(const fb::ProgramT &program)
    : instructions(program.prepare.size(), true),
      values(program.prepared_bytes.size(), true) {}

StaleWork::StaleWork(const fb::BundleT &bundle, const fb::ProgramT &program,
                     std::vector<bool> changedWeights)
    : StaleWork(program) {
  if (preparesIntoArena(program))
    return;
  instructions.flip();
  values.flip();
  weights = std::move(changedWeights);

  size_t count = instructions.size();
  std::vector<std::vector<size_t>> temporaries(count), written(count),
      writers(values.size());
  ArenaWriters arena;
  std::map<int64_t, size_t> fillers;
  std::vector<size_t> pending;
  for (size_t i = 0; i < count; ++i) {
    Accesses accesses = listAccesses(bundle, *program.prepare[i]);
    bool isStale = false;
    for (const fb::BufferT *buffer : accesses.reads) {
      if (buffer->space == fb::Space::Arena)
        arena.find(*buffer, temporaries[i]);
      isStale |= changes(*buffer);
    }
    if (accesses.readTable && fillers.contains(*accesses.readTable))
      temporaries[i].push_back(fillers[*accesses.readTable]);
    for (size_t source : temporaries[i])
      isStale |= instructions[source];

    if (accesses.filledTable)
      fillers[*accesses.filledTable] = i;
    for (const fb::BufferT *buffer : accesses.writes) {
      if (buffer->space == fb::Space::Arena)
        arena.add(*buffer, i);
      if (buffer->space != fb::Space::Prepared)
        continue;
      written[i].push_back(buffer->index);
      writers[buffer->index].push_back(i);
      values[buffer->index] = values[buffer->index] || isStale;
    }
    instructions[i] = isStale;
    if (isStale)
      pending.push_back(i);
  }

  auto need = [&](const std::vector<size_t> &others) {
    for (size_t other : others)
      if (!instructions[other]) {
        instructions[other] = true;
        pending.push_back(other);
      }
  };
  while (!pending.empty()) {
    size_t next = pending.back();
    pending.pop_back();
    need(temporaries[next]);
    for (size_t value : written[next]) {
      values[value] = true;
      need(writers[value]);
    }
  }
}

bool StaleWork::changes(const fb::BufferT &buffer) const {
  return !weights ||
         (buffer.space == fb::Space::Weight && (*weights)[buffer.index]) ||
         (buffer.space == fb::Space::Prepared && values[buffer.index]);
}

} // namespace suffuse::runtime
