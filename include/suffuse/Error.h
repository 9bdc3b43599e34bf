//===- Error.h - How the library reports a failure ------------------------===//

#ifndef SUFFUSE_ERROR_H
#define SUFFUSE_ERROR_H

#include <stdexcept>

namespace suffuse {

/// The message names the cause in the user's terms, with no "error:" before it.
/// The library itself never prints, exits or aborts.
class Error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

} // namespace suffuse

#endif // SUFFUSE_ERROR_H
