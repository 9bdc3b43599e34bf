//===- Explain.h - A bundle's plan, for a person to read ------------------===//

#ifndef SUFFUSE_LIB_REPORT_EXPLAIN_H
#define SUFFUSE_LIB_REPORT_EXPLAIN_H

#include "lib/Report/Report.h"

namespace suffuse {

/// A table of the collectives, and pictures of the inputs and outputs.
std::string explain(const fb::BundleT &bundle, const CallCost &cost);

} // namespace suffuse

#endif // SUFFUSE_LIB_REPORT_EXPLAIN_H
