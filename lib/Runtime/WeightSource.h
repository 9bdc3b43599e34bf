//===- WeightSource.h - Makes parts of a weight from what was given -------===//

#ifndef SUFFUSE_LIB_RUNTIME_WEIGHTSOURCE_H
#define SUFFUSE_LIB_RUNTIME_WEIGHTSOURCE_H

#include "lib/Runtime/Formats/Quantized.h"
#include "lib/Runtime/Formats/Safetensors.h"

#include <mutex>

namespace suffuse::runtime {

/// A `WeightTensor`, or a tensor of a file.
struct GivenWeight : StoredTensor {
  std::optional<GpuPlace> gpu;
  /// Set if the bytes are only this process's part.
  std::optional<int64_t> partElements;
  std::string identity;

  int64_t countGiven() const {
    return partElements.value_or(countElements(shape));
  }
};

using Ranges = decltype(Part::ranges);
using SharedBytes = std::shared_ptr<const std::byte>;

/// Reads no more than a part needs, on any thread.
class WeightSource {
public:
  /// `givenScales` are what 8-bit `values` come with, and `scalePort` is that
  /// of a quantized `port`. Either may be null. Throws unless they all fit.
  WeightSource(const fb::PortT &port, const fb::PortT *scalePort,
               GivenWeight values, const GivenWeight *givenScales);

  /// Whether the ranks take the very bytes that were given.
  bool isAsGiven() const { return !changesValues; }
  /// Tells apart the ways to quantize one value.
  std::string describe() const;
  /// Of the weight, in its port's type. Owns nothing if the caller does.
  SharedBytes readValues(const Part &part);
  SharedBytes readScales(const Part &part);

  const GivenWeight given;

private:
  SharedBytes readGiven(const Part &part) const;
  /// The `part` that is given, with the scales that it comes with.
  ScaledView view(const SharedBytes &bytes, const Part &part) const;
  /// All elements of the channels that `part` has some of.
  Part widenToChannels(const Part &part) const;
  /// For those, which `bytes` hold if they have been read.
  Scales chooseScales(const Part &channels, SharedBytes &bytes);

  std::string name;
  fb::DType dtype;
  /// Along which the port's scales vary, if it has any, and the given ones.
  std::optional<size_t> channelDim, givenDim;
  std::vector<float> givenFactors = {1};
  bool changesValues = false;

  std::mutex mutex;
  std::map<Ranges, Scales> chosen;
};

} // namespace suffuse::runtime

#endif // SUFFUSE_LIB_RUNTIME_WEIGHTSOURCE_H
