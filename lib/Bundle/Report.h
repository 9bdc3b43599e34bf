//===- Report.h - What one call costs, counted from the bundle ------------===//

#ifndef SUFFUSE_LIB_BUNDLE_REPORT_H
#define SUFFUSE_LIB_BUNDLE_REPORT_H

#include "lib/Bundle/Bundle_generated.h"

#include <optional>
#include <string>

namespace suffuse {

/// The JSON report of docs/running.md, for a call that asks for `steps`.
std::string makeReport(const fb::BundleT &bundle,
                       std::optional<int64_t> steps = {});

} // namespace suffuse

#endif // SUFFUSE_LIB_BUNDLE_REPORT_H
