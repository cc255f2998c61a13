// The two 16-bit floating-point types, as bit patterns. Narrowing rounds to the nearest even.
#pragma once

#include <bit>
#include <cstdint>

namespace synod::quant {

inline float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return bits >> 16 | 0x40;  // NaN stays NaN
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

inline float f16_to_float(uint16_t bits) {
  const uint32_t rest = bits & 0x7FFF;
  const uint32_t bias = rest >= 0x7C00 ? 224 : 112;  // infinity and NaN keep the top exponent
  const uint32_t magnitude = rest < 0x400
                                 ? std::bit_cast<uint32_t>(static_cast<float>(rest) * 0x1p-24F)
                                 : (rest << 13) + (bias << 23);
  return std::bit_cast<float>(magnitude | (bits & 0x8000U) << 16);
}

inline uint16_t float_to_f16(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000;
  const uint32_t rest = std::bit_cast<uint32_t>(value) & 0x7FFFFFFF;
  if (rest > 0x7F800000) return sign | 0x7E00;
  if (rest >= 0x47800000) return sign | 0x7C00;
  if (rest < 0x38800000) {
    // Floats near 0.5 are 2^-24 apart, like F16's subnormals, so the addition does the rounding.
    return sign | (std::bit_cast<uint32_t>(std::bit_cast<float>(rest) + 0.5F) & 0x7FF);
  }
  return sign | (rest - (112U << 23) + 0xFFF + (rest >> 13 & 1)) >> 13;
}

}  // namespace synod::quant
