//===- OneDnn.h - Matmul and convolution through oneDNN -------------------===//

#ifndef SUFFUSE_LIB_RUNTIME_CPU_ONEDNN_H
#define SUFFUSE_LIB_RUNTIME_CPU_ONEDNN_H

#include "lib/Bundle/LibraryCalls.h"
#include "lib/Runtime/Cpu/Team.h"
#include "lib/Runtime/Device.h"

namespace suffuse::runtime {

/// Makes the library calls of one rank, and must outlive them. They are tuned
/// to its team, and share their scratch memory.
class OneDnn {
public:
  OneDnn(Team &team, PreparedValues &values);
  ~OneDnn();

  std::unique_ptr<LibraryCall> makeCall(const Matmul &matmul);
  std::unique_ptr<LibraryCall> makeCall(Conv conv);
  static std::unique_ptr<LibraryCall> makeCall(const Attention &) {
    fail("attention is no library call on the CPU");
  }

  /// As those of an `Executable`.
  void acquire();
  void release(Release what);

private:
  struct Shared;
  class PrimitiveCall;

  std::unique_ptr<Shared> shared;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_CPU_ONEDNN_H
