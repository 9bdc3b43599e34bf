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

  const fb::BufferT *lhs;
  /// One of each for every product with `lhs`, or no biases.
  std::vector<const fb::BufferT *> rhs, biases, results;
  bool appliesGelu, allowsTf32;
};

struct Conv {
  static constexpr std::string_view keyword = "conv", noun = "a convolution";

  explicit Conv(const fb::LibraryCallT &call);
  void check(bool isForCuda) const;
  int64_t countFlops() const;

  const fb::BufferT *input, *filter, *bias, *result;
  bool isFilterPrepared, allowsTf32;
  std::vector<int64_t> strides, dilations, padLow, padHigh;
};

/// The convolution whose filter is the call's output, and whose result is the
/// cotangent.
struct ConvFilterGrad : Conv {
  static constexpr std::string_view keyword = "conv_filter_grad",
                                    noun = "a filter's gradient";

  explicit ConvFilterGrad(const fb::LibraryCallT &call);
  void check(bool isForCuda) const;
};

struct Attention {
  static constexpr std::string_view keyword = "attention", noun = "attention";

  explicit Attention(const fb::LibraryCallT &call);
  void check(bool isForCuda) const;
  int64_t countFlops() const;

  /// `mask` and `logSumExp` may be null.
  const fb::BufferT *query, *key, *value, *mask, *result, *logSumExp;
  float scale;
  bool isCausal;

protected:
  Attention(const fb::LibraryCallT &call, const fb::BufferT *mask,
            const fb::BufferT *result, const fb::BufferT *logSumExp);
};

/// The attention whose results are among the call's inputs.
struct AttentionGrad : Attention {
  static constexpr std::string_view keyword = "attention_grad",
                                    noun = "attention's gradient";

  explicit AttentionGrad(const fb::LibraryCallT &call);
  void check(bool isForCuda) const;
  int64_t countFlops() const;

  const fb::BufferT *cotangent, *statistics, *queryGrad, *keyGrad, *valueGrad;
};

/// Calls `visitor` with the `std::type_identity` of the view for `kind`.
decltype(auto) visitCallKind(fb::CallKind kind, auto &&visitor) {
  switch (kind) {
  case fb::CallKind::Matmul:
    return visitor(std::type_identity<Matmul>());
  case fb::CallKind::Conv:
    return visitor(std::type_identity<Conv>());
  case fb::CallKind::Attention:
    return visitor(std::type_identity<Attention>());
  case fb::CallKind::ConvFilterGrad:
    return visitor(std::type_identity<ConvFilterGrad>());
  case fb::CallKind::AttentionGrad:
    return visitor(std::type_identity<AttentionGrad>());
  }
  fail("a library call is of an unknown kind");
}

/// Calls `visitor` with the view of `call`.
decltype(auto) visitCall(const fb::LibraryCallT &call, auto &&visitor) {
  return visitCallKind(call.kind, [&]<typename View>(std::type_identity<View>) {
    return visitor(View(call));
  });
}

std::string_view getName(fb::CallKind kind);
std::optional<fb::CallKind> findCallKind(std::string_view keyword);
/// Assumes that the buffers are valid by themselves.
void checkLibraryCall(const fb::LibraryCallT &call, bool isForCuda);

/// The most scratch memory that a GPU's library gets for a call whose buffers
/// hold `operandBytes`.
int64_t getWorkspaceLimit(fb::CallKind kind, int64_t operandBytes);
int64_t getWorkspaceLimit(const fb::LibraryCallT &call);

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
