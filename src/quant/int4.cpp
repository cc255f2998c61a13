// compressed-tensors' packed INT4. Byte j of a row holds columns 2j (low nibble) and 2j + 1, and
// each 32 columns share a BF16 scale: weight = scale * (q - 8).

#include "base/bits.h"
#include "quant/format.h"
#include "quant/half.h"

namespace synod::quant {
namespace {

void decode(const Matrix& matrix, int64_t row, float* out) {
  const auto* codes = reinterpret_cast<const uint8_t*>(matrix.row(row));
  const std::byte* scales = matrix.row_scales(row);
  for (int64_t c = 0; c < matrix.cols; c += 32, codes += 16, scales += 2) {
    const float scale = bf16_to_float(load_unaligned<uint16_t>(scales));
    for (int j = 0; j < 16; ++j) {
      out[c + 2 * j] = scale * static_cast<float>((codes[j] & 15) - 8);
      out[c + 2 * j + 1] = scale * static_cast<float>((codes[j] >> 4) - 8);
    }
  }
}

}  // namespace

const Format kInt4 = {.name = "INT4",
                      .block_weights = 32,
                      .block_bytes = 16,
                      .scale_cols = 32,
                      .scale_bytes = 2,
                      .decode = decode};

}  // namespace synod::quant
