//===- WeightSource.cpp - Makes parts of a weight from what was given -----===//

#include "lib/Runtime/WeightSource.h"

#include "lib/Runtime/Device.h"
#include "lib/Runtime/Formats/Convert.h"
#include "lib/Runtime/Formats/ScaleKeys.h"
#include "lib/Runtime/Parts.h"
#include "lib/Support/Fail.h"

#include <cstring>

namespace suffuse::runtime {

/// Shorter runs of a file are read together with what lies between them.
constexpr int64_t leastReadBytes = 256;

static void readRuns(const StoredTensor &tensor, const StridedCopy &plan,
                     size_t depth, int64_t source, std::byte *target) {
  if (depth == plan.getLoops().size())
    return tensor.read(source, {target, size_t(plan.getRunBytes())});
  auto [count, sourceStride, targetStride] = plan.getLoops()[depth];
  for (int64_t i = 0; i < count; ++i)
    readRuns(tensor, plan, depth + 1, source + i * sourceStride,
             target + i * targetStride);
}

/// The `part` of a `tensor`, in its own type.
static SharedBytes cut(const StoredTensor &tensor, const Part &part) {
  // The caller keeps it alive.
  if (!tensor.read && part.shape == tensor.shape)
    return {std::shared_ptr<void>(), tensor.bytes.data()};
  int64_t size = getElementSize(*tensor.dtype);
  Allocation memory = allocateHostMemory(countElements(part.shape) * size);
  SharedBytes whole(std::shared_ptr<void>(), tensor.bytes.data());
  for (const Piece &piece : listPieces(part)) {
    StridedCopy plan(piece, getRowMajorStrides(tensor.shape),
                     getRowMajorStrides(part.shape), size);
    if (tensor.read &&
        (plan.isContiguous() || plan.getRunBytes() >= leastReadBytes)) {
      readRuns(tensor, plan, 0, plan.getSourceOffset(),
               memory.get() + plan.getTargetOffset());
      continue;
    }
    if (!whole)
      whole = cut(tensor, makeWholePart(tensor.shape));
    plan.run(memory.get(), whole.get());
  }
  return memory;
}

/// The dimension of `weight` along which `scales` of that shape vary, unless
/// there is one for all. Throws for scales of blocks.
static std::optional<size_t> findDim(std::string_view name,
                                     const std::vector<int64_t> &weight,
                                     const std::vector<int64_t> &scales) {
  int64_t count = countElements(scales);
  if (count == 1)
    return std::nullopt;
  size_t dim = std::ranges::find(scales, count) - scales.begin();
  if (dim >= std::min(scales.size(), weight.size()) || weight[dim] != count)
    fail("weight '{}' has the shape [{}] and its scales [{}], but scales of "
         "blocks "
         "are not read, only one for each channel or for all; {}",
         name, fmt::join(weight, ", "), fmt::join(scales, ", "),
         adviceOnFormats);
  return dim;
}

static std::vector<float> readFactors(std::string_view name,
                                      const GivenWeight &scales) {
  if (!scales.dtype || !isFloat(*scales.dtype))
    fail(
        "weight '{}' has scales of type {}, but only floats are read; load the "
        "model's bf16 checkpoint, and quantize that to int8 or fp8",
        name, scales.typeName);
  std::vector<float> factors(countElements(scales.shape));
  SharedBytes bytes = cut(scales, makeWholePart(scales.shape));
  size_t size = factors.size() * getElementSize(*scales.dtype);
  convertScaled({{*scales.dtype, {bytes.get(), size}}}, fb::DType::F32, {},
                reinterpret_cast<std::byte *>(factors.data()));
  return factors;
}

static bool isReal(fb::DType dtype) {
  return isFloat(dtype) || isQuantized(dtype);
}

WeightSource::WeightSource(const fb::PortT &port, const fb::PortT *scalePort,
                           GivenWeight values, const GivenWeight *givenScales)
    : given(std::move(values)), name(port.name), dtype(port.dtype) {
  const std::vector<int64_t> &shape = port.sharding->shape;
  bool isUnscaledInteger = (given.dtype == fb::DType::I8 && !givenScales) ||
                           (dtype == fb::DType::I8 && !scalePort);
  bool converts = given.dtype && isReal(*given.dtype) && isReal(dtype) &&
                  !isUnscaledInteger;
  // Only the host converts, and scales need all of a channel.
  bool isScaled = scalePort || givenScales;
  if (given.gpu || (givenScales && givenScales->gpu) ||
      (isScaled && given.partElements))
    converts = false;
  if (given.shape != shape ||
      !(converts || (given.dtype == dtype && !isScaled)))
    fail("weight '{}' should be {}{}, but is {}{}", name,
         describeTensor(getName(dtype), shape),
         scalePort ? " with scales, or whole floats on the host" : "",
         describeTensor(given.typeName, given.shape),
         given.dtype == fb::DType::I8 && !givenScales ? " without scales" : "");
  if (givenScales && isQuantized(dtype) && !scalePort)
    fail("weight '{}' comes with scales, but the program has none for it; "
         "give the model a float type, and quantize it to fp8",
         name);

  if (givenScales) {
    givenDim = findDim(name, shape, givenScales->shape);
    givenFactors = readFactors(name, *givenScales);
  }
  if (scalePort)
    channelDim = findDim(name, shape, scalePort->sharding->shape).value_or(0);
  changesValues = given.dtype != dtype || (givenDim && givenDim != channelDim);
}

std::string WeightSource::describe() const {
  return channelDim ? fmt::format(" {} {}", getName(dtype), *channelDim) : "";
}

SharedBytes WeightSource::readGiven(const Part &part) const {
  if (!given.partElements)
    return cut(given, part);
  StoredTensor flat = given;
  flat.shape = {*given.partElements};
  return cut(flat, makeWholePart(flat.shape));
}

/// How many elements of `part` in a row have one index along `dim`.
static int64_t getRun(const Part &part, size_t dim) {
  return getRowMajorStrides(part.shape)[dim];
}

ScaledView WeightSource::view(const SharedBytes &bytes,
                              const Part &part) const {
  size_t size = given.partElements.value_or(countElements(part.shape)) *
                getElementSize(*given.dtype);
  ScaledView scaled{{*given.dtype, {bytes.get(), size}}, {givenFactors}};
  if (!givenDim)
    return scaled;
  scaled.scales = {{}, getRun(part, *givenDim)};
  for (auto [begin, end] : part.ranges[*givenDim])
    scaled.scales.factors.insert(scaled.scales.factors.end(),
                                 givenFactors.begin() + begin,
                                 givenFactors.begin() + end);
  return scaled;
}

Part WeightSource::widenToChannels(const Part &part) const {
  Part channels = makeWholePart(given.shape);
  channels.ranges[*channelDim] = part.ranges[*channelDim];
  channels.shape[*channelDim] = part.shape[*channelDim];
  return channels;
}

Scales WeightSource::chooseScales(const Part &channels, SharedBytes &bytes) {
  int64_t count = channels.shape[*channelDim];
  if (!changesValues) {
    Scales scales = view({}, channels).scales;
    scales.factors.resize(count, givenFactors.front());
    return scales;
  }
  std::scoped_lock lock(mutex);
  if (auto known = chosen.find(channels.ranges); known != chosen.end())
    return known->second;
  bytes = readGiven(channels);
  return chosen[channels.ranges] =
             findScales(view(bytes, channels), dtype, count,
                        getRun(channels, *channelDim));
}

SharedBytes WeightSource::readValues(const Part &part) try {
  if (!changesValues)
    return readGiven(part);
  SharedBytes bytes;
  Scales scales;
  if (channelDim) {
    Part channels = widenToChannels(part);
    scales = {chooseScales(channels, bytes).factors, getRun(part, *channelDim)};
    if (channels.shape != part.shape)
      bytes.reset();
  }
  if (!bytes)
    bytes = readGiven(part);
  ScaledView source = view(bytes, part);
  // By way of f32, an f64 would be rounded twice.
  if (isFloat(source.dtype) && isFloat(dtype)) {
    auto converted = std::make_shared<std::vector<std::byte>>(
        convertFloats(source.bytes, source.dtype, dtype));
    return {converted, converted->data()};
  }
  Allocation memory =
      allocateHostMemory(source.bytes.size() / getElementSize(source.dtype) *
                         getElementSize(dtype));
  convertScaled(source, dtype, scales, memory.get());
  return memory;
} catch (const Error &error) {
  if (!changesValues)
    throw;
  fail("weight '{}': {}", name, error.what());
}

SharedBytes WeightSource::readScales(const Part &part) {
  SharedBytes bytes;
  auto scales =
      std::make_shared<Scales>(chooseScales(widenToChannels(part), bytes));
  return {scales, reinterpret_cast<const std::byte *>(scales->factors.data())};
}

} // namespace suffuse::runtime
