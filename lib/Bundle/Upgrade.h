//===- Upgrade.h - Reads what earlier formats stored ----------------------===//

#ifndef SUFFUSE_LIB_BUNDLE_UPGRADE_H
#define SUFFUSE_LIB_BUNDLE_UPGRADE_H

#include "lib/Bundle/Bundle_generated.h"

#include <span>

namespace suffuse {

/// `bundle` is `payload`, which has format 1, as today's schema reads it.
/// Fills in what that cannot see, or throws.
void upgradeFormat1(fb::BundleT &bundle, std::span<const uint8_t> payload,
                    const flatbuffers::Verifier::Options &limits);

} // namespace suffuse

#endif // SUFFUSE_LIB_BUNDLE_UPGRADE_H
