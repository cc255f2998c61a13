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
#include "quant/random_matrix.h"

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
    auto& memory = memory_.emplace_back(quant::random_matrix_bytes(format, rows, cols) + 1);
    return quant::random_matrix(format, rows, cols, random_(), &memory[1]);
  }

 private:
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
