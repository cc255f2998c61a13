// llama.cpp's K-quants: blocks of 256 weights, whose groups have small integer scales s, and in
// some formats minimums m, under F16 factors d and dmin. Offsets are in bytes.
#pragma once

#include "quant/octet.h"

namespace synod::quant {

// 0: 16 bytes of s (low nibble) and m; 16: 2-bit q; 80: d, dmin. weight = d * s * q - dmin * m.
struct Q2_K : Blocks<256, 84> {
  static constexpr Layout kLayout = {
      .name = "Q2_K", .gguf_type = 10, .group = 16, .has_offset = true};
  static SYNOD_DECODER Octet octet(const uint8_t* row, const uint8_t*, int col) {
    const uint8_t* b = block(row, col);
    const int both = b[run(col, 16)];
    return weights(fields_by_32(b + 16, col, 2), f16(b + 80) * (both & 15),
                   -f16(b + 82) * (both >> 4));
  }
};

// 0: third bits; 32: low 2 bits; 96: the low 4 and (104) high 2 bits of 16 s; 108: d.
// weight = d * (s - 32) * (q - 4).
struct Q3_K : Blocks<256, 110> {
  static constexpr Layout kLayout = {.name = "Q3_K", .gguf_type = 11, .group = 16};
  static SYNOD_DECODER Octet octet(const uint8_t* row, const uint8_t*, int col) {
    const uint8_t* b = block(row, col);
    const unsigned g = run(col, 16);
    const int s = (b[96 + g % 8] >> g / 8 * 4 & 15) | (b[104 + g % 4] >> g / 4 * 2 & 3) << 4;
    return weights(minus(fields_by_32(b + 32, col, 2) | fields_by_32(b, col, 1) << 2, 4),
                   f16(b + 108) * (s - 32));
  }
};

// 0: d, dmin; 4: eight 6-bit s and m. The first four of each fill the low bits of 4 bytes; the top
// bits of those bytes and the nibbles at 12 make the others. weight = d * s * q - dmin * m.
template <int Bytes>
struct SixBitScales : Blocks<256, Bytes> {
  using Base = Blocks<256, Bytes>;
  static SYNOD_DECODER Octet scaled(typename Base::Eight q, const uint8_t* b, int col) {
    const unsigned g = Base::run(col, 32);
    const int first = b[4 + g % 4];
    const int second = b[8 + g % 4];
    const int third = b[12 + g % 4];
    const int s = g < 4 ? first & 63 : (third & 15) | first >> 6 << 4;
    const int m = g < 4 ? second & 63 : third >> 4 | second >> 6 << 4;
    return Base::weights(q, Base::f16(b) * s, -Base::f16(b + 2) * m);
  }
};

// 16: 4-bit q.
struct Q4_K : SixBitScales<144> {
  static constexpr Layout kLayout = {.name = "Q4_K", .gguf_type = 12, .has_offset = true};
  static SYNOD_DECODER Octet octet(const uint8_t* row, const uint8_t*, int col) {
    const uint8_t* b = block(row, col);
    return scaled(fields_by_32(b + 16, col, 4), b, col);
  }
};

// 16: fifth bits; 48: low 4 bits.
struct Q5_K : SixBitScales<176> {
  static constexpr Layout kLayout = {.name = "Q5_K", .gguf_type = 13, .has_offset = true};
  static SYNOD_DECODER Octet octet(const uint8_t* row, const uint8_t*, int col) {
    const uint8_t* b = block(row, col);
    return scaled(fields_by_32(b + 48, col, 4) | fields_by_32(b + 16, col, 1) << 4, b, col);
  }
};

// 0: low 4 bits, each 64 bytes holding 128 weights; 128: high 2 bits; 192: 16 signed s; 208: d.
// weight = d * s * (q - 32).
struct Q6_K : Blocks<256, 210> {
  static constexpr Layout kLayout = {.name = "Q6_K", .gguf_type = 14, .group = 16};
  static SYNOD_DECODER Octet octet(const uint8_t* row, const uint8_t*, int col) {
    const uint8_t* b = block(row, col);
    const Eight low = fields(b + run(col, 128) * 64 + (col & 56), (col & 64) / 16, 4);
    return weights(minus(low | fields_by_32(b + 128, col, 2) << 4, 32),
                   f16(b + 208) * static_cast<int8_t>(b[192 + run(col, 16)]));
  }
};

}  // namespace synod::quant
