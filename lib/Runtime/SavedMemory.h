//===- SavedMemory.h - What calls keep for their backward passes ----------===//

#ifndef SUFFUSE_LIB_RUNTIME_SAVEDMEMORY_H
#define SUFFUSE_LIB_RUNTIME_SAVEDMEMORY_H

#include "lib/Runtime/SessionRanks.h"

namespace suffuse::runtime {

class SavedMemory;

struct Saved {
  /// Null once its program is gone.
  const SavedMemory *owner = nullptr;
  /// For each of this process's ranks.
  std::vector<Allocation> blocks;
};

/// Where each of a bundle's `ports` begins in a rank's block of them, and then
/// the block's size.
std::vector<int64_t>
findOffsets(const fb::BundleT &bundle,
            const std::vector<std::unique_ptr<fb::PortT>> &ports, int64_t rank);

/// Of one program. For the thread that has its session's turn.
class SavedMemory {
public:
  SavedMemory(const fb::BundleT &bundle, SessionRanks &session)
      : bundle(bundle), session(session) {}
  SavedMemory(const SavedMemory &) = delete;
  SavedMemory &operator=(const SavedMemory &) = delete;
  ~SavedMemory() { release(all); }

  std::shared_ptr<const Saved> take();
  /// Frees all that nobody holds, but for what `kept` calls need: fresh memory
  /// costs more than a small call does.
  void trim(int64_t kept = 1);

private:
  void release(const std::vector<std::shared_ptr<Saved>> &unwanted);

  const fb::BundleT &bundle;
  SessionRanks &session;
  std::vector<std::shared_ptr<Saved>> all;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_SAVEDMEMORY_H
