//===- Report.h - What one call costs, counted from the bundle ------------===//

#ifndef SUFFUSE_LIB_REPORT_REPORT_H
#define SUFFUSE_LIB_REPORT_REPORT_H

#include "lib/Bundle/Bundle_generated.h"

#include <optional>
#include <string>
#include <vector>

namespace suffuse {

struct CollectiveCost {
  const fb::ExchangeT *exchange;
  /// What all ranks together send each time, and how often that is.
  int64_t bytes, count;
  bool isInLoop;
};

/// The matmuls, convolutions or attentions that are alike in all but size.
struct ProductCost {
  std::string_view kind;
  bool isByLibrary;
  fb::DType dtype;
  int64_t flops;
};

/// Points into the bundle that it was counted from.
struct CallCost {
  /// For each rank.
  std::vector<int64_t> bytesSent, flops, kernelBytes;
  std::vector<int64_t> arenaBytes, workspaceBytes, savedBytes, stateBytes,
      peakBytes;
  /// Of the rank with the most flops.
  std::vector<ProductCost> products;
  std::vector<CollectiveCost> collectives;
  int64_t kernels = 0;
};

/// For a call that asks for `steps`.
CallCost countCall(const fb::BundleT &bundle,
                   std::optional<int64_t> steps = {});

/// The JSON report of docs/running.md.
std::string makeReport(const fb::BundleT &bundle, const CallCost &cost);
std::string makeReport(const fb::BundleT &bundle,
                       std::optional<int64_t> steps = {});

/// A table of the collectives, and pictures of the inputs and outputs.
std::string explain(const fb::BundleT &bundle, const CallCost &cost);

} // namespace suffuse

#endif // SUFFUSE_LIB_REPORT_REPORT_H
