//===- TensorFiles.h - Inputs and results, between files and ranks --------===//

#ifndef SUFFUSE_TOOLS_SUFFUSE_RUN_TENSORFILES_H
#define SUFFUSE_TOOLS_SUFFUSE_RUN_TENSORFILES_H

#include "lib/Support/Files.h"
#include "tools/suffuse-run/Options.h"
#include "tools/suffuse-run/PortFiles.h"

#include <deque>

namespace suffuse::runtime {

/// What this process holds of an input or a result.
struct HeldTensor {
  Holding holding = Holding::Part;
  std::vector<std::byte> bytes;
};

bool isRoot(const Options &options);

std::vector<HeldTensor> readInputs(const Program &program,
                                   const PortFiles &files,
                                   const Options &options);

/// All that a run writes. Rank 0 owns the files, and each process writes its
/// own part of a result into them. In a job, all use this together.
class Destinations {
public:
  /// Finds before a long run what would go wrong after it.
  Destinations(const Program &program, const PortFiles &inputs, PortFiles files,
               const Options &options);

  std::vector<HeldTensor> makeRoomForResults() const;
  void addResults(const std::vector<HeldTensor> &results);
  /// Only on rank 0.
  void add(const std::string &path, std::vector<uint8_t> bytes);
  /// Gives all files their real names.
  void commit() { transaction.commit(); }

private:
  /// A result that is written in parts. Both are empty for any other.
  struct Draft {
    std::string temporary, name;
  };

  void checkPaths(const PortFiles &inputs) const;
  void checkSharing() const;
  std::vector<Draft> beginFiles(FileTransaction &owner) const;
  std::string share(const std::string &purpose, std::string note) const;

  const Program &program;
  PortFiles files;
  const Options &options;
  std::vector<Holding> holdings;
  std::deque<std::vector<uint8_t>> contents;
  FileTransaction transaction;
};

std::filesystem::path getWeightsPath(const Options &options);

} // namespace suffuse::runtime

#endif // SUFFUSE_TOOLS_SUFFUSE_RUN_TENSORFILES_H
