//===- Link.cpp - Links host code without leaving the process -------------===//

#include "lib/Emit/Host/Host.h"
#include "lib/Emit/ScratchFile.h"
#include "lib/Support/Files.h"

#include "lld/Common/Driver.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <future>
#include <mutex>

LLD_HAS_DRIVER(elf)

using namespace suffuse;

/// Reads until `work` is done, since a forked child may hold off the pipe's
/// end.
static std::string drain(int pipe, const std::future<lld::Result> &work) {
  std::string bytes;
  std::array<char, 1 << 14> chunk{};
  for (bool isLast = false; !isLast;) {
    isLast = work.wait_for(std::chrono::milliseconds(1)) ==
             std::future_status::ready;
    for (ssize_t size = 0; (size = read(pipe, chunk.data(), chunk.size())) > 0;)
      bytes.append(chunk.data(), size);
  }
  return bytes;
}

FailureOr<std::string> suffuse::linkSharedObject(StringRef object,
                                                 Location loc) {
  ScratchFile input(loc);
  if (failed(input.create("o", object)))
    return failure();

  // lld keeps global state.
  static std::mutex mutex;
  std::scoped_lock lock(mutex);
  // To write a regular file it would take over the process's signals, and leak.
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0)
    return emitError(loc, "cannot link the host code: ")
           << std::generic_category().message(errno);
  FileDescriptor readEnd(ends[0]), writeEnd(ends[1]);
  std::string output = fmt::format("/proc/self/fd/{}", writeEnd.get()), log;
  llvm::raw_string_ostream messages(log);

  // Some of its memory is only freed when its thread ends.
  std::future<lld::Result> work = std::async(std::launch::async, [&] {
    return lld::lldMain({"ld.lld", "--shared", "--threads=1", "-Bsymbolic",
                         input.getPath(), "-o", output.c_str()},
                        messages, messages, {{lld::Gnu, &lld::elf::link}});
  });
  std::string linked = drain(readEnd.get(), work);
  if (work.get().retCode != 0)
    return emitError(loc, "cannot link the host code: ") << log;
  return linked;
}
