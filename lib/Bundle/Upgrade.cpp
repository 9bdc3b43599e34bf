//===- Upgrade.cpp - Reads what earlier formats stored --------------------===//

#include "lib/Bundle/Upgrade.h"

#include "lib/Bundle/Format1_generated.h"
#include "lib/Bundle/LibraryCalls.h"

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

/// Both lists were read from the same bytes.
static void upgrade(InstructionList &list, const OldList &oldList) {
  for (size_t i = 0; i < list.size(); ++i) {
    fb::ActionUnion &action = list[i]->action;
    format1::ActionUnion &old = oldList[i]->action;
    if (format1::MatmulT *matmul = old.AsMatmul()) {
      action.Set(upgrade(*matmul));
    } else if (format1::ConvT *conv = old.AsConv()) {
      action.Set(upgrade(*conv));
    } else if (format1::LoopT *loop = old.AsLoop()) {
      upgrade(action.AsLoop()->body, loop->body);
    } else if (format1::IfT *branch = old.AsIf()) {
      upgrade(action.AsIf()->then_body, branch->then_body);
      upgrade(action.AsIf()->else_body, branch->else_body);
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
    upgrade(bundle.programs[i]->prepare, old->programs[i]->prepare);
    upgrade(bundle.programs[i]->call, old->programs[i]->call);
  }
}

} // namespace suffuse
