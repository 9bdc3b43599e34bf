//===- Upgrade.cpp - Reads what earlier formats stored --------------------===//

#include "lib/Bundle/Upgrade.h"

#include "lib/Bundle/Format1_generated.h"
#include "lib/Bundle/LibraryCalls.h"

#include <utility>

namespace suffuse {

using OldList = std::vector<std::unique_ptr<format1::InstructionT>>;

static fb::LibraryCallT upgrade(format1::MatmulT &old) {
  return makeProduct(fb::CallKind::Matmul, std::move(old.lhs),
                     std::move(old.rhs), std::move(old.bias),
                     std::move(old.result), old.rhs_is_prepared);
}

static fb::LibraryCallT upgrade(format1::ConvT &old) {
  fb::LibraryCallT call = makeProduct(
      fb::CallKind::Conv, std::move(old.input), std::move(old.filter),
      std::move(old.bias), std::move(old.result), old.filter_is_prepared);
  addParameter(call, "strides", old.strides);
  addParameter(call, "dilations", old.dilations);
  addParameter(call, "pad_low", old.pad_low);
  addParameter(call, "pad_high", old.pad_high);
  return call;
}

/// Format 1 did not count a kernel's bytes, so its whole buffers stand for
/// them. The bundle has not been validated yet.
static void countBytes(fb::BundleT &bundle, const fb::LaunchT &launch) {
  if (launch.kernel < 0 || launch.kernel >= std::ssize(bundle.kernels))
    return;
  int64_t &total = bundle.kernels[launch.kernel]->bytes = 0;
  for (const auto &buffer : launch.buffers) {
    if (buffer->dtype > fb::DType::MAX)
      continue;
    int64_t bytes = getElementSize(buffer->dtype);
    for (int64_t extent : buffer->shape)
      addProduct(bytes, std::exchange(bytes, 0), extent);
    addProduct(total, bytes, 1);
  }
}

/// Both lists were read from the same bytes.
static void upgrade(fb::BundleT &bundle, InstructionList &list,
                    const OldList &oldList) {
  for (size_t i = 0; i < list.size(); ++i) {
    fb::ActionUnion &action = list[i]->action;
    format1::ActionUnion &old = oldList[i]->action;
    if (const fb::LaunchT *launch = action.AsLaunch()) {
      countBytes(bundle, *launch);
    } else if (format1::MatmulT *matmul = old.AsMatmul()) {
      action.Set(upgrade(*matmul));
    } else if (format1::ConvT *conv = old.AsConv()) {
      action.Set(upgrade(*conv));
    } else if (format1::LoopT *loop = old.AsLoop()) {
      upgrade(bundle, action.AsLoop()->body, loop->body);
    } else if (format1::IfT *branch = old.AsIf()) {
      upgrade(bundle, action.AsIf()->then_body, branch->then_body);
      upgrade(bundle, action.AsIf()->else_body, branch->else_body);
    }
  }
}

void upgradeFormat1(fb::BundleT &bundle, std::span<const uint8_t> payload,
                    const flatbuffers::Verifier::Options &limits) {
  flatbuffers::Verifier verifier(payload.data(), payload.size(), limits);
  if (!format1::VerifyBundleBuffer(verifier))
    fail("the bundle is malformed: its contents do not follow the schema");
  std::unique_ptr<format1::BundleT> old = format1::UnPackBundle(payload.data());

  for (size_t i = 0; i < bundle.exchanges.size(); ++i) {
    std::optional kind = findExchangeKind(old->exchanges[i]->kind);
    if (!kind)
      fail("the bundle is malformed: an exchange is of an unknown kind");
    bundle.exchanges[i]->kind = *kind;
  }
  for (size_t i = 0; i < bundle.programs.size(); ++i) {
    upgrade(bundle, bundle.programs[i]->prepare, old->programs[i]->prepare);
    upgrade(bundle, bundle.programs[i]->call, old->programs[i]->call);
  }
}

} // namespace suffuse
