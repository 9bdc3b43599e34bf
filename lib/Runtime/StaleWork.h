//===- StaleWork.h - What to prepare again when some weights change -------===//

#ifndef SUFFUSE_LIB_RUNTIME_STALEWORK_H
#define SUFFUSE_LIB_RUNTIME_STALEWORK_H

#include "lib/Bundle/Schema.h"

namespace suffuse::runtime {

/// Whether the call reads what the prepare part leaves in the arena.
inline bool preparesIntoArena(const fb::ProgramT &program) {
  return program.prepared_bytes.empty() && !program.prepare.empty();
}

struct StaleWork {
  /// All that `program` prepares.
  explicit StaleWork(const fb::ProgramT &program);
  /// What depends on the marked `Bundle.weights`, and the temporaries for that.
  StaleWork(const fb::BundleT &bundle, const fb::ProgramT &program,
            std::vector<bool> changedWeights);

  /// Whether a buffer that the call reads will have been written or moved.
  bool changes(const fb::BufferT &buffer) const;

  /// For each of `Program.prepare`, and each of `Program.prepared_bytes`.
  std::vector<bool> instructions, values;

private:
  /// None if everything is stale.
  std::optional<std::vector<bool>> weights;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_STALEWORK_H
