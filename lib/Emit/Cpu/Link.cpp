//===- Link.cpp - Links host code without leaving the process -------------===//

#include "lib/Emit/Cpu/Cpu.h"

#include "lld/Common/Driver.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/MemoryBuffer.h"

#include <mutex>

LLD_HAS_DRIVER(elf)

using namespace suffuse;

FailureOr<std::string> suffuse::linkSharedObject(StringRef object,
                                                 Location loc) {
  auto fail = [&](StringRef cause) {
    return emitError(loc, "cannot link the kernels: ") << cause;
  };
  SmallString<128> input, output;
  if (auto error = llvm::sys::fs::createTemporaryFile("suffuse", "o", input))
    return fail("no temporary file can be made: " + error.message());
  llvm::FileRemover removeInput(input);
  if (auto error = llvm::sys::fs::createTemporaryFile("suffuse", "so", output))
    return fail("no temporary file can be made: " + error.message());
  llvm::FileRemover removeOutput(output);
  if (llvm::Error error = llvm::writeToOutput(input, [&](raw_ostream &stream) {
        stream << object;
        return llvm::Error::success();
      }))
    return fail(llvm::toString(std::move(error)));

  // lld keeps global state.
  static std::mutex mutex;
  std::scoped_lock lock(mutex);
  std::string log;
  llvm::raw_string_ostream messages(log);
  if (lld::lldMain({"ld.lld", "--shared", "--threads=1", "-Bsymbolic",
                    input.c_str(), "-o", output.c_str()},
                   messages, messages, {{lld::Gnu, &lld::elf::link}})
          .retCode != 0)
    return fail(log);
  auto linked = llvm::MemoryBuffer::getFile(output);
  if (!linked)
    return fail(linked.getError().message());
  return (*linked)->getBuffer().str();
}
