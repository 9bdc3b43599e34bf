//===- ScratchFile.cpp - A temporary file, for tools that want a path -----===//

#include "lib/Emit/ScratchFile.h"

#include "llvm/Support/MemoryBuffer.h"

using namespace suffuse;

LogicalResult ScratchFile::create(StringRef suffix, StringRef contents) {
  int descriptor = -1;
  std::error_code error =
      llvm::sys::fs::createTemporaryFile("suffuse", suffix, descriptor, path);
  if (!error) {
    remover.setFile(path);
    llvm::raw_fd_ostream stream(descriptor, /*shouldClose=*/true);
    stream << contents;
    stream.close();
    error = stream.error();
    stream.clear_error();
  }
  if (error)
    return emitError(loc, "cannot write a temporary file: ")
           << error.message() << "; TMPDIR chooses the folder";
  return success();
}

FailureOr<std::string> ScratchFile::read() const {
  auto buffer = llvm::MemoryBuffer::getFile(path);
  if (!buffer)
    return emitError(loc, "cannot read ")
           << path << ": " << buffer.getError().message();
  return (*buffer)->getBuffer().str();
}
