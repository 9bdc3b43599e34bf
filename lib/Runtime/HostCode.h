//===- HostCode.h - A bundle's shared object, loaded from memory ----------===//

#ifndef SUFFUSE_LIB_RUNTIME_HOSTCODE_H
#define SUFFUSE_LIB_RUNTIME_HOSTCODE_H

#include "lib/Support/Files.h"

#include <string>

namespace suffuse::runtime {

class HostCode {
public:
  /// `image` may be empty, and then has no functions.
  explicit HostCode(std::span<const uint8_t> image);
  HostCode(const HostCode &) = delete;
  HostCode &operator=(const HostCode &) = delete;
  ~HostCode();

  template <typename Function>
  Function *getFunction(const std::string &symbol) const {
    return reinterpret_cast<Function *>(getAddress(symbol));
  }

private:
  void *getAddress(const std::string &symbol) const;

  FileDescriptor file;
  void *library = nullptr;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_HOSTCODE_H
