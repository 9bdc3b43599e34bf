//===- MpiApi.h - Open MPI, loaded on first use ---------------------------===//
//
// The declarations are those of libmpi.so.40, which Open MPI 3 to 5 share. They
// are written out, so that a runtime built without MPI still runs under it.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_MPI_MPIAPI_H
#define SUFFUSE_LIB_RUNTIME_MPI_MPIAPI_H

#include "lib/Runtime/Job/Rendezvous.h"
#include "lib/Support/SharedLibrary.h"
#include "suffuse/Job.h"

#include <cstddef>
#include <memory>

namespace suffuse::runtime {

using MpiComm = struct OpaqueMpiComm *;
using MpiRequest = struct OpaqueMpiRequest *;

struct MpiStatus {
  int source, tag, error, isCancelled;
  size_t bytes;
};

struct MpiApi {
  static const MpiApi &get() { return loadOnce<MpiApi>(); }

  static constexpr int any = -1, threadMultiple = 3, maxErrorLength = 256;

  /// Calls `function`, and throws unless it succeeds.
  template <typename Signature>
  void call(const LibraryFunction<Signature> &function,
            auto... arguments) const {
    if (int status = function.address(arguments...))
      failCall(function.name, status);
  }
  [[noreturn]] void failCall(const char *function, int status) const;
  std::string describe(int status) const;

  SharedLibrary library{
      {"a run on several processes", "SUFFUSE_MPI_LIBRARY_DIR", true},
      "Open MPI",
      {"libmpi.so.40"}};

  MpiComm world = static_cast<MpiComm>(findObject("ompi_mpi_comm_world"));
  MpiComm self = static_cast<MpiComm>(findObject("ompi_mpi_comm_self"));
  void *byte = findObject("ompi_mpi_byte");
  void *errorsReturn = findObject("ompi_mpi_errors_return");

  using AttributeCopier = int(MpiComm, int, void *, void *, void *, int *);
  using AttributeDeleter = int(MpiComm, int, void *, void *);

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a declared name.
#define SUFFUSE_IMPORT(function, ...)                                          \
  LibraryFunction<int(__VA_ARGS__)> function =                                 \
      library.find<int(__VA_ARGS__)>(#function, #function)
  // NOLINTEND(bugprone-macro-parentheses)
  // NOLINTBEGIN(readability-identifier-naming): the names are MPI's.
  SUFFUSE_IMPORT(MPI_Cancel, MpiRequest *);
  SUFFUSE_IMPORT(MPI_Comm_create_keyval, AttributeCopier *, AttributeDeleter *,
                 int *, void *);
  SUFFUSE_IMPORT(MPI_Comm_dup, MpiComm, MpiComm *);
  SUFFUSE_IMPORT(MPI_Comm_idup, MpiComm, MpiComm *, MpiRequest *);
  SUFFUSE_IMPORT(MPI_Comm_rank, MpiComm, int *);
  SUFFUSE_IMPORT(MPI_Comm_set_attr, MpiComm, int, void *);
  SUFFUSE_IMPORT(MPI_Comm_set_errhandler, MpiComm, void *);
  SUFFUSE_IMPORT(MPI_Comm_size, MpiComm, int *);
  SUFFUSE_IMPORT(MPI_Error_string, int, char *, int *);
  SUFFUSE_IMPORT(MPI_Finalize, void);
  SUFFUSE_IMPORT(MPI_Finalized, int *);
  SUFFUSE_IMPORT(MPI_Get_count, const MpiStatus *, void *, int *);
  SUFFUSE_IMPORT(MPI_Init_thread, int *, char ***, int, int *);
  SUFFUSE_IMPORT(MPI_Initialized, int *);
  SUFFUSE_IMPORT(MPI_Iprobe, int, int, MpiComm, int *, MpiStatus *);
  SUFFUSE_IMPORT(MPI_Irecv, void *, int, void *, int, int, MpiComm,
                 MpiRequest *);
  SUFFUSE_IMPORT(MPI_Isend, const void *, int, void *, int, int, MpiComm,
                 MpiRequest *);
  SUFFUSE_IMPORT(MPI_Query_thread, int *);
  SUFFUSE_IMPORT(MPI_Request_free, MpiRequest *);
  SUFFUSE_IMPORT(MPI_Test, MpiRequest *, int *, MpiStatus *);
  // NOLINTEND(readability-identifier-naming)
#undef SUFFUSE_IMPORT

  /// Whether `request`, which is with `peer`, has finished. That frees it.
  bool test(MpiRequest &request, int peer) const;

private:
  void *findObject(const char *symbol) const;
};

/// Loads Open MPI. Connecting starts it, unless the caller has.
std::unique_ptr<Rendezvous> makeMpiRendezvous(const Launch &launch);

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_MPI_MPIAPI_H
