//===- SavedMemory.cpp - What calls keep for their backward passes --------===//

#include "lib/Runtime/SavedMemory.h"

#include "lib/Support/Fail.h"

#include <algorithm>

namespace suffuse::runtime {

static bool isSpare(const std::shared_ptr<Saved> &saved) {
  return saved.use_count() == 1;
}

std::vector<int64_t>
findOffsets(const fb::BundleT &bundle,
            const std::vector<std::unique_ptr<fb::PortT>> &ports,
            int64_t rank) {
  Mesh mesh = fromSchema(*bundle.mesh);
  std::vector<int64_t> offsets = {0};
  for (const auto &port : ports)
    offsets.push_back(offsets.back() +
                      padToAlignment(getLocalBytes(*port, mesh, rank)));
  return offsets;
}

std::shared_ptr<const Saved> SavedMemory::take() {
  trim();
  if (auto spare = std::ranges::find_if(all, isSpare); spare != all.end())
    return *spare;
  auto fresh = std::make_shared<Saved>(this);
  fresh->blocks.resize(session.getShare().count);
  try {
    session.run([&](int64_t index, const auto &) {
      int64_t rank = session.getShare().first + index;
      fresh->blocks[index] = session.get(index).device->allocate(
          findOffsets(bundle, bundle.saved, rank).back());
    });
  } catch (...) {
    release({fresh});
    throw;
  }
  return all.emplace_back(fresh);
}

void SavedMemory::trim(int64_t kept) {
  auto spares = std::ranges::partition(all, std::not_fn(isSpare));
  if (std::ssize(spares) <= kept)
    return;
  release({spares.begin() + kept, spares.end()});
  all.erase(spares.begin() + kept, spares.end());
}

void SavedMemory::release(const std::vector<std::shared_ptr<Saved>> &unwanted) {
  if (unwanted.empty())
    return;
  session.run([&](int64_t index, const auto &) {
    ignoreFailure([&] { session.get(index).device->synchronize(); });
    for (const std::shared_ptr<Saved> &saved : unwanted)
      saved->blocks[index].reset();
  });
  for (const std::shared_ptr<Saved> &saved : unwanted)
    saved->owner = nullptr;
}

} // namespace suffuse::runtime
