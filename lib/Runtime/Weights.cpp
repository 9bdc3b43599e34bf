//===- Weights.cpp - Finds a program's weights in a checkpoint ------------===//

#include "lib/Runtime/Weights.h"

#include "lib/Bundle/Fail.h"
#include "lib/Runtime/Formats/Convert.h"

#include <fmt/ranges.h>

#include <set>

namespace suffuse::runtime {

static bool fits(const StoredTensor &tensor, const fb::PortT &port) {
  return tensor.dtype && tensor.shape == port.sharding->shape &&
         (*tensor.dtype == port.dtype ||
          (isFloat(*tensor.dtype) && isFloat(port.dtype)));
}

std::vector<TensorView> findWeights(const fb::BundleT &bundle,
                                    const Checkpoint &checkpoint) {
  std::vector<TensorView> weights;
  // Sets, since a weight may be listed once for each of its shardings.
  std::set<std::string> missing, problems;
  for (const auto &port : bundle.weights) {
    auto entry = checkpoint.find(port->name);
    if (entry == checkpoint.end()) {
      missing.insert(fmt::format("'{}'", port->name));
    } else if (const StoredTensor &tensor = entry->second;
               fits(tensor, *port)) {
      weights.push_back({*tensor.dtype, tensor.bytes});
    } else {
      problems.insert(fmt::format(
          "weight '{}' should be {}, but is {}", port->name,
          describeTensor(getName(port->dtype), port->sharding->shape),
          describeTensor(tensor.typeName, tensor.shape)));
    }
  }
  if (!missing.empty())
    problems.insert(fmt::format("missing weight{} {}",
                                missing.size() == 1 ? "" : "s",
                                fmt::join(missing, ", ")));
  if (!problems.empty())
    fail("{}", fmt::join(problems, "; "));
  return weights;
}

} // namespace suffuse::runtime
