#include "quant/encoders.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "quant/half.h"

namespace synod::quant {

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

}  // namespace synod::quant
