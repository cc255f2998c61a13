// GGUF's blocks of 32 weights, each led by an F16 scale d.
//
//   Q8_0  32 signed bytes q                                              weight = d * q
//   Q4_0  16 bytes; byte j holds columns j (low nibble) and j + 16       weight = d * (q - 8)

#include <algorithm>
#include <cmath>

#include "base/bits.h"
#include "quant/format.h"
#include "quant/half.h"

namespace synod::quant {
namespace {

void decode_q8_0(const Matrix& matrix, int64_t row, float* out) {
  const auto* block = reinterpret_cast<const int8_t*>(matrix.row(row));
  for (int64_t c = 0; c < matrix.cols; c += 32, block += 34) {
    const float scale = f16_to_float(load_unaligned<uint16_t>(block));
    for (int j = 0; j < 32; ++j) out[c + j] = scale * static_cast<float>(block[2 + j]);
  }
}

void encode_q8_0(std::span<const float> values, std::byte* out) {
  for (size_t c = 0; c < values.size(); c += 32, out += 34) {
    float largest = 0;
    for (int j = 0; j < 32; ++j) largest = std::max(largest, std::abs(values[c + j]));
    const float scale = largest / 127;
    const uint16_t bits = float_to_f16(scale);
    const float inverse = bits == 0 ? 0 : 1 / scale;
    std::memcpy(out, &bits, 2);
    for (int j = 0; j < 32; ++j) {
      out[2 + j] = static_cast<std::byte>(std::lround(values[c + j] * inverse));
    }
  }
}

void decode_q4_0(const Matrix& matrix, int64_t row, float* out) {
  const auto* block = reinterpret_cast<const uint8_t*>(matrix.row(row));
  for (int64_t c = 0; c < matrix.cols; c += 32, block += 18) {
    const float scale = f16_to_float(load_unaligned<uint16_t>(block));
    for (int j = 0; j < 16; ++j) {
      out[c + j] = scale * static_cast<float>((block[2 + j] & 15) - 8);
      out[c + j + 16] = scale * static_cast<float>((block[2 + j] >> 4) - 8);
    }
  }
}

}  // namespace

const Format kQ8_0 = {.name = "Q8_0",
                      .gguf_type = 8,
                      .block_weights = 32,
                      .block_bytes = 34,
                      .decode = decode_q8_0,
                      .encode = encode_q8_0};

const Format kQ4_0 = {
    .name = "Q4_0", .gguf_type = 2, .block_weights = 32, .block_bytes = 18, .decode = decode_q4_0};

}  // namespace synod::quant
