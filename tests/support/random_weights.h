// Seeded matrices in every format, and a measure of how far two results are apart.
#pragma once

#include <cmath>
#include <cstring>
#include <deque>
#include <random>
#include <span>
#include <vector>

#include "base/bits.h"
#include "quant/format.h"
#include "quant/half.h"

namespace synod::testing {

class RandomWeights {
 public:
  std::vector<float> values(int64_t count, float deviation = 1) {
    std::normal_distribution<float> normal(0, deviation);
    std::vector<float> result(count);
    for (float& value : result) value = normal(random_);
    return result;
  }

  // Uses every code of the format, at a gain near 1. It starts at an odd address and ends where its
  // memory does, so that a sanitizer sees a kernel that assumes more.
  quant::Matrix matrix(const quant::Format& format, int64_t rows, int64_t cols) {
    const float deviation = 1 / std::sqrt(static_cast<float>(cols));
    const int64_t tiles = ceil_div(rows, format.scale_rows) * ceil_div(cols, format.scale_cols);
    const std::span<std::byte> data = noise(rows * format.row_bytes(cols));
    const std::span<std::byte> scales = noise(tiles * format.scale_bytes);
    if (&format == &quant::kFp8) {
      for (std::byte& code : data) {
        if ((code & std::byte{0x7F}) == std::byte{0x7F}) code ^= std::byte{1};  // not NaN
      }
      fill(scales, 4, deviation / 100, [](float scale) { return scale; });
    } else if (&format == &quant::kInt4) {
      fill(scales, 2, deviation / 4, quant::float_to_bf16);
    } else if (format.block_weights > 1) {
      const float largest_code = &format == &quant::kQ8_0 ? 128 : 8;
      fill(data, format.block_bytes, 2 * deviation / largest_code, quant::float_to_f16);
    } else {
      format.encode(values(rows * cols, deviation), data.data());
    }
    return quant::Matrix::packed(format, rows, cols, data.data(),
                                 scales.empty() ? nullptr : scales.data());
  }

 private:
  std::span<std::byte> noise(int64_t bytes) {
    std::vector<std::byte>& memory = memory_.emplace_back(bytes + 1);
    for (std::byte& byte : memory) byte = static_cast<std::byte>(random_());
    return std::span(memory).subspan(1);
  }

  template <class Encode>
  void fill(std::span<std::byte> bytes, size_t step, float size, const Encode& encode) {
    std::uniform_real_distribution<float> spread(0.5F * size, 1.5F * size);
    for (size_t at = 0; at < bytes.size(); at += step) {
      const auto scale = encode(random_() % 2 == 0 ? spread(random_) : -spread(random_));
      std::memcpy(&bytes[at], &scale, sizeof(scale));
    }
  }

  std::mt19937 random_{7};
  std::deque<std::vector<std::byte>> memory_;
};

// The largest relative L2 error of any row. NaN if a value is.
inline double worst_row_error(std::span<const float> got, std::span<const float> want,
                              size_t cols) {
  double worst = got.size() == want.size() && !got.empty() ? 0 : NAN;
  for (size_t first = 0; first < got.size() && !std::isnan(worst); first += cols) {
    double error = 0;
    double size = 0;
    for (size_t i = first; i < first + cols; ++i) {
      error += std::pow(got[i] - want[i], 2);
      size += std::pow(want[i], 2);
    }
    if (!(std::sqrt(error / size) <= worst)) worst = std::sqrt(error / size);
  }
  return worst;
}

}  // namespace synod::testing
