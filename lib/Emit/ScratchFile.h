//===- ScratchFile.h - A temporary file, for tools that want a path -------===//

#ifndef SUFFUSE_LIB_EMIT_SCRATCHFILE_H
#define SUFFUSE_LIB_EMIT_SCRATCHFILE_H

#include "dialects/Common.h"

#include "llvm/Support/FileUtilities.h"

namespace suffuse {

/// Failures are reported as errors at `loc`.
class ScratchFile {
public:
  explicit ScratchFile(Location loc) : loc(loc) {}

  LogicalResult create(StringRef suffix, StringRef contents = "");
  FailureOr<std::string> read() const;
  const char *getPath() { return path.c_str(); }

private:
  Location loc;
  SmallString<128> path;
  llvm::FileRemover remover;
};

} // namespace suffuse

#endif // SUFFUSE_LIB_EMIT_SCRATCHFILE_H
