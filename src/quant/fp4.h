// Weights of type E2M1. The codes are twice their values, and the scales half of those stored.
#pragma once

#include "quant/levels.h"

namespace synod::quant {

// An exponent e, then Q4_0's nibbles: weight = 2^(e - 127) * q.
struct MXFP4 : Blocks<32, 17> {
  static constexpr Layout kLayout = {.name = "MXFP4", .gguf_type = 39};
  static SYNOD_DECODER Octet octet(const uint8_t* row, const uint8_t*, int col) {
    const uint8_t* b = block(row, col);
    const uint32_t e = b[0];
    return weights(look_up(kTwiceE2M1, nibbles_by_16(b + 1, col)),
                   float_of(e < 2 ? 0x200000U << e : (e - 1) << 23));
  }
};

// Half the size of an E4M3 number. Its bits, read as an F16, are 2^-8 of it.
SYNOD_DECODER float half_of_e4m3(uint32_t byte) { return float_of_half((byte & 127) << 7) * 128; }

// In GGUF: four unsigned E4M3 scales, then 8 bytes for each group, whose first 8 weights are in the
// low nibbles. The code for NaN counts as zero.
struct NVFP4 : Blocks<64, 36> {
  static constexpr Layout kLayout = {
      .name = "NVFP4", .gguf_type = 40, .group = 16, .has_factor = true};
  static SYNOD_DECODER Octet octet(const uint8_t* row, const uint8_t*, int col) {
    const uint8_t* b = block(row, col);
    const unsigned g = run(col, 16);
    return weights(look_up(kTwiceE2M1, fields(b + 4 + 8 * g, (col & 8) / 2, 4)),
                   b[g] == 127 ? 0 : half_of_e4m3(b[g]));
  }
};

// In safetensors: INT4's order of nibbles, and a plane of E4M3 scales.
struct NVFP4Planar : Blocks<32, 16> {
  static constexpr Layout kLayout = {
      .name = "NVFP4", .group = 16, .plane_bytes = 1, .has_factor = true};
  static SYNOD_DECODER Octet octet(const uint8_t* row, const uint8_t* row_scales, int col) {
    const uint32_t scale = row_scales[col >> 4];
    return weights(look_up(kTwiceE2M1, nibbles(u32(row + (col >> 1)))),
                   scale < 128 ? half_of_e4m3(scale) : -half_of_e4m3(scale));
  }
};

}  // namespace synod::quant
