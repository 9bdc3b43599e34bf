//===- ProcessClique.h - A clique with a process for each rank ------------===//
//
// The processes trade files in a folder. A receive announces itself, and only
// then does its send put the bytes there. A thread keeps the device running, as
// a peer may wait for it while this process's host waits for that peer's.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_TEST_CUDA_STAND_IN_LIBRARIES_PROCESSCLIQUE_H
#define SUFFUSE_TEST_CUDA_STAND_IN_LIBRARIES_PROCESSCLIQUE_H

#include "test/cuda-stand-in/Libraries/Clique.h"

#include <filesystem>

namespace suffuse::standin {

class ProcessClique final : public Clique,
                            public std::enable_shared_from_this<ProcessClique> {
public:
  /// A new folder for a clique, in the launcher's own. None without one.
  static std::optional<std::filesystem::path> makeFolder();

  ProcessClique(int size, std::filesystem::path folder)
      : Clique(size), folder(std::move(folder)) {}

  void join(int rank, int device) override;

private:
  void post(const Posted &posted) override;
  /// A deadlock spans processes, and shows only as a hang.
  void checkProgress() const override {}
  /// Returns false once the rank is gone.
  bool poll();
  bool tryToFinish(const Posted &posted);
  std::filesystem::path getPath(const Transfer &transfer, uint64_t number,
                                std::string_view kind) const;

  std::filesystem::path folder;
  int ownRank = 0;
  /// By peer, and by peer and whether they are sends.
  std::map<int, uint64_t> postedReceives;
  std::map<std::pair<int, bool>, uint64_t> finishedCounts;
};

} // namespace suffuse::standin

#endif // SUFFUSE_TEST_CUDA_STAND_IN_LIBRARIES_PROCESSCLIQUE_H
