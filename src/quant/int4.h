#pragma once

#include "quant/octet.h"

namespace synod::quant {

// compressed-tensors' packed INT4. Byte j of a row holds columns 2j (low nibble) and 2j + 1, and
// each 32 columns share a BF16 scale: weight = scale * (q - 8).
struct Int4 : Blocks<32, 16> {
  static constexpr Layout kLayout = {.name = "INT4", .plane_bytes = 2};
  static SYNOD_DECODER Octet octet(const uint8_t* row, const uint8_t* row_scales, int col) {
    return weights(minus(nibbles(u32(row + (col >> 1))), 8),
                   float_of(u16(row_scales + (col >> 5) * 2) << 16));
  }
};

}  // namespace synod::quant
