#include "media/resize.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <optional>
#include <vector>

namespace synod::media {
namespace {

constexpr int kFractionBits = 22;
constexpr int32_t kHalf = 1 << (kFractionBits - 1);

// Keys's cubic.
double cubic(double distance) {
  constexpr double a = -0.5;
  const double d = std::abs(distance);
  if (d < 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
  return d < 2 ? (((d - 5) * d + 8) * d - 4) * a : 0;
}

// The inputs that make one output.
struct Taps {
  int first = 0;
  std::vector<int32_t> weights;  // in fixed point
};

// When shrinking, the cubic is stretched to cover every input. At an edge, it is cut and rescaled.
std::vector<Taps> taps_for(int inputs, int outputs) {
  const double step = static_cast<double>(inputs) / outputs;
  const double stretch = std::max(step, 1.0);
  const double shrink = 1 / stretch;
  std::vector<Taps> all(outputs);
  std::vector<double> exact;
  for (int i = 0; i < outputs; ++i) {
    const double center = (i + 0.5) * step;
    const int first = std::max(0, static_cast<int>(std::floor(center - 2 * stretch + 0.5)));
    const int end = std::min(inputs, static_cast<int>(std::floor(center + 2 * stretch + 0.5)));
    exact.clear();
    for (int at = first; at < end; ++at) exact.push_back(cubic((at - center + 0.5) * shrink));
    const double total = std::accumulate(exact.begin(), exact.end(), 0.0);
    all[i].first = first;
    for (const double weight : exact) {
      all[i].weights.push_back(std::lround(weight / total * (1 << kFractionBits)));
    }
  }
  return all;
}

uint8_t to_byte(int32_t sum) { return std::clamp(sum >> kFractionBits, 0, 255); }

Image with_width(const Image& image, int width) {
  const std::vector<Taps> columns = taps_for(image.width(), width);
  Image result({width, image.height()});
  for (int y = 0; y < image.height(); ++y) {
    uint8_t* out = result.row(y);
    for (const Taps& taps : columns) {
      const uint8_t* in = &image.row(y)[size_t{3} * taps.first];
      int32_t red = kHalf, green = kHalf, blue = kHalf;
      for (const int32_t weight : taps.weights) {
        red += *in++ * weight;
        green += *in++ * weight;
        blue += *in++ * weight;
      }
      *out++ = to_byte(red);
      *out++ = to_byte(green);
      *out++ = to_byte(blue);
    }
  }
  return result;
}

}  // namespace

void resize_bicubic(const Image& image, Size size, uint8_t* result, size_t stride) {
  std::optional<Image> narrowed;
  const Image& source =
      size.width == image.width() ? image : narrowed.emplace(with_width(image, size.width));
  const size_t bytes = source.row_bytes();
  if (size.height == source.height()) {
    for (int y = 0; y < size.height; ++y) std::memcpy(result + stride * y, source.row(y), bytes);
    return;
  }
  std::vector<int32_t> sums(bytes);
  for (const Taps& taps : taps_for(source.height(), size.height)) {
    std::ranges::fill(sums, kHalf);
    const uint8_t* in = source.row(taps.first);
    for (const int32_t weight : taps.weights) {
      for (int32_t& sum : sums) sum += *in++ * weight;
    }
    std::ranges::transform(sums, result, to_byte);
    result += stride;
  }
}

}  // namespace synod::media
