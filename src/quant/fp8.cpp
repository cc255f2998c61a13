// Block FP8: one E4M3FN byte a weight, times the F32 scale of its 128 by 128 tile.

#include <algorithm>
#include <array>
#include <limits>

#include "base/bits.h"
#include "quant/format.h"

namespace synod::quant {
namespace {

constexpr int kTile = 128;

// A sign, four exponent bits and three mantissa bits; no infinity, and one NaN for each sign.
constexpr std::array<float, 256> kValues = [] {
  std::array<float, 256> values{};
  for (int code = 0; code < 128; ++code) {
    const int exponent = code >> 3;
    const int mantissa = code & 7;
    const int units = exponent == 0 ? mantissa : (8 + mantissa) << (exponent - 1);
    values[code] = static_cast<float>(units) * 0x1p-9F;
    values[code + 128] = -values[code];
  }
  values[0x7F] = values[0xFF] = std::numeric_limits<float>::quiet_NaN();
  return values;
}();

void decode(const Matrix& matrix, int64_t row, float* out) {
  const auto* codes = reinterpret_cast<const uint8_t*>(matrix.row(row));
  const std::byte* scales = matrix.row_scales(row);
  for (int64_t first = 0; first < matrix.cols; first += kTile, scales += sizeof(float)) {
    const auto scale = load_unaligned<float>(scales);
    const int64_t end = std::min(first + kTile, matrix.cols);
    for (int64_t c = first; c < end; ++c) out[c] = kValues[codes[c]] * scale;
  }
}

}  // namespace

const Format kFp8 = {.name = "FP8",
                     .block_bytes = 1,
                     .scale_rows = kTile,
                     .scale_cols = kTile,
                     .scale_bytes = 4,
                     .decode = decode};

}  // namespace synod::quant
