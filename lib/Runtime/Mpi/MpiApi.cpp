//===- MpiApi.cpp - Open MPI, loaded on first use -------------------------===//

#include "lib/Runtime/Mpi/MpiApi.h"

#include "lib/Support/Fail.h"

#include <dlfcn.h>

#include <array>

namespace suffuse::runtime {

/// An executable that links MPI holds its own copies of the objects, and the
/// library then uses those.
void *MpiApi::findObject(const char *symbol) const {
  void *address = dlsym(RTLD_DEFAULT, symbol);
  return address ? address : library.getAddress(symbol);
}

std::string MpiApi::describe(int status) const {
  std::array<char, maxErrorLength + 1> text{};
  int length = 0;
  MPI_Error_string.address(status, text.data(), &length);
  return text.data();
}

void MpiApi::failCall(const char *function, int status) const {
  fail("{} failed: {}", function, describe(status));
}

bool MpiApi::test(MpiRequest &request, int peer) const {
  int isDone = 0;
  if (int status = MPI_Test.address(&request, &isDone, nullptr))
    fail("a message to or from rank {} failed: {}", peer, describe(status));
  return isDone != 0;
}

} // namespace suffuse::runtime
