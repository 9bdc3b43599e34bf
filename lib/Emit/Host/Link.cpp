//===- Link.cpp - Links host code without leaving the process -------------===//

#include "lib/Emit/Host/Host.h"
#include "lib/Emit/ScratchFile.h"

#include "lld/Common/Driver.h"

#include <mutex>

LLD_HAS_DRIVER(elf)

using namespace suffuse;

FailureOr<std::string> suffuse::linkSharedObject(StringRef object,
                                                 Location loc) {
  ScratchFile input(loc), output(loc);
  if (failed(input.create("o", object)) || failed(output.create("so")))
    return failure();

  // lld keeps global state.
  static std::mutex mutex;
  std::scoped_lock lock(mutex);
  std::string log;
  llvm::raw_string_ostream messages(log);
  lld::Result result =
      lld::lldMain({"ld.lld", "--shared", "--threads=1", "-Bsymbolic",
                    input.getPath(), "-o", output.getPath()},
                   messages, messages, {{lld::Gnu, &lld::elf::link}});
  if (result.retCode != 0)
    return emitError(loc, "cannot link the host code: ") << log;
  return output.read();
}
