// GGUF's blocks of 32 weights, each led by an F16 scale d. Byte j of the 16 bytes of nibbles holds
// columns j (low) and j + 16.
#pragma once

#include "quant/octet.h"

namespace synod::quant {

// d, 32 signed bytes q: weight = d * q.
struct Q8_0 : Blocks<32, 34> {
  static constexpr Layout kLayout = {.name = "Q8_0", .gguf_type = 8};
  static SYNOD_DECODER Octet octet(const uint8_t* row, const uint8_t*, int col) {
    const uint8_t* b = block(row, col);
    return weights(fields(b + 2 + (col & 24), 0, 8), f16(b));
  }
};

// d, nibbles: weight = d * (q - 8).
struct Q4_0 : Blocks<32, 18> {
  static constexpr Layout kLayout = {.name = "Q4_0", .gguf_type = 2};
  static SYNOD_DECODER Octet octet(const uint8_t* row, const uint8_t*, int col) {
    const uint8_t* b = block(row, col);
    return weights(minus(nibbles_by_16(b + 2, col), 8), f16(b));
  }
};

// d, an F16 m, nibbles: weight = d * q + m.
struct Q4_1 : Blocks<32, 20> {
  static constexpr Layout kLayout = {.name = "Q4_1", .gguf_type = 3, .has_offset = true};
  static SYNOD_DECODER Octet octet(const uint8_t* row, const uint8_t*, int col) {
    const uint8_t* b = block(row, col);
    return weights(nibbles_by_16(b + 4, col), f16(b), f16(b + 2));
  }
};

// d, 32 fifth bits, nibbles: weight = d * (q - 16).
struct Q5_0 : Blocks<32, 22> {
  static constexpr Layout kLayout = {.name = "Q5_0", .gguf_type = 6};
  static SYNOD_DECODER Octet octet(const uint8_t* row, const uint8_t*, int col) {
    const uint8_t* b = block(row, col);
    return weights(minus(nibbles_by_16(b + 6, col) | spread(b[2 + run(col, 8)]) << 4, 16), f16(b));
  }
};

// d, an F16 m, 32 fifth bits, nibbles: weight = d * q + m.
struct Q5_1 : Blocks<32, 24> {
  static constexpr Layout kLayout = {.name = "Q5_1", .gguf_type = 7, .has_offset = true};
  static SYNOD_DECODER Octet octet(const uint8_t* row, const uint8_t*, int col) {
    const uint8_t* b = block(row, col);
    return weights(nibbles_by_16(b + 8, col) | spread(b[4 + run(col, 8)]) << 4, f16(b), f16(b + 2));
  }
};

}  // namespace synod::quant
