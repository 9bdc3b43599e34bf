//===- LibraryCalls.h - What each kind of library call takes --------------===//
//
// The bundle and the executor know a call only as a kind, with buffers and
// parameters. A view gives those their names, for the checks and the libraries.
//
//===----------------------------------------------------------------------===//

#ifndef SUFFUSE_LIB_BUNDLE_LIBRARYCALLS_H
#define SUFFUSE_LIB_BUNDLE_LIBRARYCALLS_H

#include "lib/Bundle/Schema.h"

namespace suffuse {

/// Each view throws unless the call has the operands and parameters of its
/// kind.
struct Matmul {
  static constexpr std::string_view keyword = "matmul", noun = "a matmul";

  explicit Matmul(const fb::LibraryCallT &call);
  void check(bool isForCuda) const;
  int64_t countFlops() const;

  /// `bias` may be null.
  const fb::BufferT *lhs, *rhs, *bias, *result;
  bool isRhsPrepared;
};

struct Conv {
  static constexpr std::string_view keyword = "conv", noun = "a convolution";

  explicit Conv(const fb::LibraryCallT &call);
  void check(bool isForCuda) const;
  int64_t countFlops() const;

  const fb::BufferT *input, *filter, *bias, *result;
  bool isFilterPrepared;
  std::vector<int64_t> strides, dilations, padLow, padHigh;
};

/// Calls `visitor` with the `std::type_identity` of the view for `kind`.
decltype(auto) visitCallKind(fb::CallKind kind, auto &&visitor) {
  switch (kind) {
  case fb::CallKind::Matmul:
    return visitor(std::type_identity<Matmul>());
  case fb::CallKind::Conv:
    return visitor(std::type_identity<Conv>());
  }
  fail("a library call is of an unknown kind");
}

/// Calls `visitor` with the view of `call`.
decltype(auto) visitCall(const fb::LibraryCallT &call, auto &&visitor) {
  return visitCallKind(call.kind, [&]<typename View>(std::type_identity<View>) {
    return visitor(View(call));
  });
}

std::optional<fb::CallKind> findCallKind(std::string_view keyword);
/// Assumes that the buffers are valid by themselves.
void checkLibraryCall(const fb::LibraryCallT &call, bool isForCuda);

void addParameter(fb::LibraryCallT &call, std::string name,
                  std::vector<int64_t> values);
/// A matmul or a convolution, without parameters. `bias` may be null.
fb::LibraryCallT makeProduct(fb::CallKind kind,
                             std::unique_ptr<fb::BufferT> input,
                             std::unique_ptr<fb::BufferT> weights,
                             std::unique_ptr<fb::BufferT> bias,
                             std::unique_ptr<fb::BufferT> result,
                             bool areWeightsPrepared);

} // namespace suffuse

#endif // SUFFUSE_LIB_BUNDLE_LIBRARYCALLS_H
