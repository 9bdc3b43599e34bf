//===- Preview.cpp - A picture of a result --------------------------------===//

#include "tools/suffuse-run/Preview.h"

#include "lib/Runtime/Formats/Convert.h"
#include "lib/Runtime/Formats/Tensor.h"
#include "lib/Support/Fail.h"

#include <png.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

namespace suffuse::runtime {

/// Red, green and blue, from 0 to 255.
using Colour = std::array<double, 3>;

/// For NaN and infinities. No palette has it.
constexpr Colour notFinite = {255, 0, 255};

/// From valley to summit, each lighter than the one before.
constexpr auto terrainPalette = std::to_array<Colour>({{44, 92, 86},
                                                       {72, 124, 88},
                                                       {124, 152, 94},
                                                       {180, 174, 112},
                                                       {214, 186, 140},
                                                       {228, 208, 184},
                                                       {250, 248, 244}});

/// The value that `fraction` of the finite `values` lie below, or else 0.
static double findQuantile(std::vector<double> values, double fraction) {
  std::erase_if(values, [](double value) { return !std::isfinite(value); });
  if (values.empty())
    return 0;
  auto chosen = values.begin() + std::lround(fraction * (values.size() - 1));
  std::ranges::nth_element(values, chosen);
  return *chosen;
}

namespace {
/// Maps values to [0, 1], such that a few outliers do not flatten the rest.
class Scale {
public:
  explicit Scale(const std::vector<double> &values) {
    for (double tail : {0.005, 0.0}) {
      low = findQuantile(values, tail);
      range = findQuantile(values, 1 - tail) - low;
      if (range > 0)
        break;
    }
  }

  double operator()(double value) const {
    if (range == 0 || !std::isfinite(range))
      return 0.5;
    return std::clamp((value - low) / range, 0.0, 1.0);
  }

private:
  double low = 0, range = 0;
};
} // namespace

static Colour getTerrainColour(double height) {
  double position = height * (terrainPalette.size() - 1);
  size_t below = std::min<size_t>(position, terrainPalette.size() - 2);
  Colour colour;
  for (size_t i = 0; i < colour.size(); ++i)
    colour[i] = std::lerp(terrainPalette[below][i],
                          terrainPalette[below + 1][i], position - below);
  return colour;
}

/// How brightly a sun in the north-west lights each cell; level ground gets 1.
static std::vector<double> shadeHills(const std::vector<double> &heights,
                                      int64_t width) {
  int64_t count = std::ssize(heights);
  std::vector<double> east(count), south(count), steepness(count);
  for (int64_t i = 0; i < count; ++i) {
    auto getSlope = [&](int64_t stride, bool hasBefore, bool hasAfter) {
      double slope =
          (heights[i + stride * hasAfter] - heights[i - stride * hasBefore]) /
          (hasBefore + hasAfter);
      return std::isfinite(slope) ? slope : 0;
    };
    east[i] = getSlope(1, i % width > 0, i % width < width - 1);
    south[i] = getSlope(width, i >= width, i < count - width);
    steepness[i] = std::hypot(east[i], south[i]);
  }

  // Heights have no unit, so the steep slopes are taken to be 40 degrees.
  double steep = findQuantile(steepness, 0.9);
  std::vector<double> light(count, 1);
  for (int64_t i = 0; i < count && steep > 0; ++i) {
    double dx = 0.84 * east[i] / steep, dy = 0.84 * south[i] / steep;
    light[i] = std::fmax(0, (1 + (dx + dy) * std::sqrt(0.5)) /
                                std::hypot(1.0, dx, dy));
  }
  return light;
}

static std::vector<Colour> paintRelief(const std::vector<double> &heights,
                                       int64_t width) {
  constexpr Colour shadowShare = {0.30, 0.34, 0.44};
  Scale scale(heights);
  std::vector<double> light = shadeHills(heights, width);
  std::vector<Colour> pixels(heights.size(), notFinite);
  for (size_t i = 0; i < pixels.size(); ++i) {
    if (!std::isfinite(heights[i]))
      continue;
    pixels[i] = getTerrainColour(scale(heights[i]));
    // The sky still lights the shadows, with a little blue.
    for (size_t c = 0; c < shadowShare.size(); ++c)
      pixels[i][c] *= std::lerp(shadowShare[c], 1.0, light[i]);
  }
  return pixels;
}

/// `planes` are all of red, then all of green, then all of blue.
static std::vector<Colour> paintRgb(const std::vector<double> &planes) {
  Scale scale(planes);
  size_t count = planes.size() / 3;
  std::vector<Colour> pixels(count, notFinite);
  for (size_t i = 0; i < count; ++i) {
    double red = planes[i], green = planes[count + i],
           blue = planes[2 * count + i];
    if (std::isfinite(red + green + blue))
      pixels[i] = {255 * scale(red), 255 * scale(green), 255 * scale(blue)};
  }
  return pixels;
}

static std::vector<uint8_t> encodePng(const std::vector<Colour> &pixels,
                                      int64_t width) {
  std::vector<uint8_t> samples;
  for (const Colour &pixel : pixels)
    for (double sample : pixel)
      samples.push_back(std::lround(std::clamp(sample, 0.0, 255.0)));

  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(width),
                  .height = static_cast<png_uint_32>(pixels.size() / width),
                  .format = PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::vector<uint8_t> file(size);
  if (!png_image_write_to_memory(&image, file.data(), &size, 0, samples.data(),
                                 0, nullptr))
    fail("cannot encode the preview: {}", image.message);
  file.resize(size);
  return file;
}

void checkPreviewable(const Port &port) {
  fb::DType dtype = getDType(port);
  // The second limit is libpng's.
  if (!isFloat(dtype) || port.shape.size() < 2 || port.getByteCount() == 0 ||
      std::ranges::max(std::span(port.shape).last(2)) > PNG_USER_WIDTH_MAX)
    fail("--png needs a floating-point result whose last two dimensions are "
         "from 1 to {}, but '{}' is {}",
         PNG_USER_WIDTH_MAX, port.name,
         describeTensor(getName(dtype), port.shape));
}

std::vector<uint8_t> drawPreview(const Port &port,
                                 std::span<const std::byte> elements) {
  fb::DType dtype = getDType(port);
  std::span<const int64_t> shape = port.shape;
  int64_t width = shape.back(), area = countElements(shape.last(2));
  // [batch, channels, ..., height, width]. A video shows its first frame.
  bool isRgb = shape.size() >= 4 && shape[1] == 3;
  int64_t channelStride = isRgb ? countElements(shape.subspan(2)) : 0;

  std::vector<double> planes((isRgb ? 3 : 1) * area);
  for (int64_t channel = 0; channel < (isRgb ? 3 : 1); ++channel) {
    int64_t size = getElementSize(dtype);
    std::vector<std::byte> plane = convertFloats(
        elements.subspan(channel * channelStride * size, area * size), dtype,
        fb::DType::F64);
    std::memcpy(&planes[channel * area], plane.data(), plane.size());
  }
  return encodePng(isRgb ? paintRgb(planes) : paintRelief(planes, width),
                   width);
}

} // namespace suffuse::runtime
