// ik_llama.cpp's types with tables of levels. weight = d * s * (level[q] + lift), where each group
// has an integer s and a flag that turns the lift on. In the K types an F16 d and the 16 flags lead
// each block; in the others d leads the row. Offsets are in bytes.
#pragma once

#include "quant/levels.h"

namespace synod::quant {

// 4: 16 nibbles s + 8; 12: 2-bit q.
struct IQ2_K : Blocks<256, 76> {
  static constexpr Layout kLayout = {.name = "IQ2_K", .gguf_type = 137, .group = 16};
  static SYNOD_DECODER Octet octet(const uint8_t* row, const uint8_t*, int col) {
    const uint8_t* b = block(row, col);
    const unsigned g = run(col, 16);
    return weights(plus(look_up(kLevels2, fields_by_32(b + 12, col, 2)), (u16(b + 2) >> g & 1) * 5),
                   f16(b) * (nibble(b + 4, g) - 8));
  }
};

// 4: the signs of 16 s; 6: nibbles (|s| - 1) / 2; 14: the low 2 bits of q; 78: the third.
struct IQ3_K : Blocks<256, 110> {
  static constexpr Layout kLayout = {.name = "IQ3_K", .gguf_type = 138, .group = 16};
  static SYNOD_DECODER Octet octet(const uint8_t* row, const uint8_t*, int col) {
    const uint8_t* b = block(row, col);
    const unsigned g = run(col, 16);
    const Eight q = fields_by_32(b + 14, col, 2) | fields_by_32(b + 78, col, 1) << 2;
    const int size = 2 * nibble(b + 6, g) + 1;
    return weights(plus(look_up(kLevels3, q), (u16(b + 2) >> g & 1) * 4),
                   f16(b) * (u16(b + 4) >> g & 1 ? -size : size));
  }
};

// 4: the high 2 and (8) low 4 bits of 16 s + 32; 16: nibbles.
struct IQ4_K : Blocks<256, 144> {
  static constexpr Layout kLayout = {.name = "IQ4_K", .gguf_type = 139, .group = 16};
  static SYNOD_DECODER float scale(const uint8_t* b, unsigned g) {
    return f16(b) * ((nibble(b + 8, g) | (b[4 + g / 4] >> g % 4 * 2 & 3) << 4) - 32);
  }
  static SYNOD_DECODER Octet octet(const uint8_t* row, const uint8_t*, int col) {
    const uint8_t* b = block(row, col);
    const unsigned g = run(col, 16);
    return weights(plus(look_up(kLevels4, nibbles_by_16(b + 16, col)), (u16(b + 2) >> g & 1) * 4),
                   scale(b, g));
  }
};

// 4: IQ4_K's scales; 16: the low 4 bits of q; 144: the fifth.
struct IQ5_K : Blocks<256, 176> {
  static constexpr Layout kLayout = {.name = "IQ5_K", .gguf_type = 140, .group = 16};
  static SYNOD_DECODER Octet octet(const uint8_t* row, const uint8_t*, int col) {
    const uint8_t* b = block(row, col);
    const unsigned g = run(col, 16);
    const Eight q = fields_by_32(b + 16, col, 4) | fields_by_32(b + 144, col, 1) << 4;
    return weights(plus(look_up(kLevels5, q), (u16(b + 2) >> g & 1) * 2), IQ4_K::scale(b, g));
  }
};

// 4: 16 signed s; 20: the low 4 bits of q; 148: the high 2. The levels are those of ik_llama.cpp's
// quantizer and products. Its row decoder for the CPU has a cubic that comes near them.
struct IQ6_K : Blocks<256, 212> {
  static constexpr Layout kLayout = {.name = "IQ6_K", .gguf_type = 141, .group = 16};
  static SYNOD_DECODER Octet octet(const uint8_t* row, const uint8_t*, int col) {
    const uint8_t* b = block(row, col);
    const unsigned g = run(col, 16);
    const Eight q = fields_by_32(b + 20, col, 4) | fields_by_32(b + 148, col, 2) << 4;
    return weights(plus(look_up(kLevels6, q), u16(b + 2) >> g & 1),
                   f16(b) * static_cast<int8_t>(b[4 + g]));
  }
};

// 0: flags; 1: the fifth and (2) low 4 bits of 8 s + 16; 6: 2-bit q.
struct IQ2_KS : Blocks<256, 70> {
  static constexpr Layout kLayout = {.name = "IQ2_KS", .gguf_type = 145, .head_bytes = 2};
  static SYNOD_DECODER Octet octet(const uint8_t* row, const uint8_t* head, int col) {
    const uint8_t* b = block(row, col);
    const unsigned g = run(col, 32);
    return weights(plus(look_up(kLevels2, fields_by_32(b + 6, col, 2)), (b[0] >> g & 1) * 5),
                   f16(head) * ((nibble(b + 2, g) | (b[1] >> g & 1) << 4) - 16));
  }
};

// 0: the fifth bits of 8 s + 16; 1: flags; 2: their low 4, the first four in the low nibbles;
// 6: the low 2 bits of q; 70: the third.
struct IQ3_KS : Blocks<256, 102> {
  static constexpr Layout kLayout = {.name = "IQ3_KS", .gguf_type = 156, .head_bytes = 2};
  static SYNOD_DECODER Octet octet(const uint8_t* row, const uint8_t* head, int col) {
    const uint8_t* b = block(row, col);
    const unsigned g = run(col, 32);
    const Eight q = fields_by_32(b + 6, col, 2) | fields_by_32(b + 70, col, 1) << 2;
    const int s = (b[2 + g % 4] >> (g & 4) & 15) | (b[0] >> g & 1) << 4;
    return weights(plus(look_up(kLevels3, q), (b[1] >> g & 1) * 4), f16(head) * (s - 16));
  }
};

// A group's byte in the 4- and 5-bit types: s + 127 in the even part, and the flag in the low bit.
SYNOD_DECODER float flagged_scale(const uint8_t* head, int byte) {
  return float_of(load32<4>(head)) * ((byte & 254) - 127);
}

// 0: 8 groups' bytes; 8: nibbles.
struct IQ4_KS : Blocks<256, 136> {
  static constexpr Layout kLayout = {.name = "IQ4_KS", .gguf_type = 144, .head_bytes = 4};
  static SYNOD_DECODER Octet octet(const uint8_t* row, const uint8_t* head, int col) {
    const uint8_t* b = block(row, col);
    const int byte = b[run(col, 32)];
    return weights(plus(look_up(kLevels4, nibbles_by_16(b + 8, col)), (byte & 1) * 4),
                   flagged_scale(head, byte));
  }
};

// 0: 8 groups' bytes; 8: the low 4 bits of q; 136: the fifth.
struct IQ5_KS : Blocks<256, 168> {
  static constexpr Layout kLayout = {.name = "IQ5_KS", .gguf_type = 152, .head_bytes = 4};
  static SYNOD_DECODER Octet octet(const uint8_t* row, const uint8_t* head, int col) {
    const uint8_t* b = block(row, col);
    const int byte = b[run(col, 32)];
    const Eight q = fields_by_32(b + 8, col, 4) | fields_by_32(b + 136, col, 1) << 4;
    return weights(plus(look_up(kLevels5, q), (byte & 1) * 2), flagged_scale(head, byte));
  }
};

// A group is eight 16-bit words. Their lowest bits make its byte, and the Gray code of the rest of
// each is two bytes of IQ4_KS's nibbles.
struct IQ4_KSS : Blocks<256, 128> {
  static constexpr Layout kLayout = {.name = "IQ4_KSS", .gguf_type = 146, .head_bytes = 4};
  static SYNOD_DECODER Octet octet(const uint8_t* row, const uint8_t* head, int col) {
    const uint8_t* group = block(row, col) + run(col, 32) * 16;
    uint32_t lowest = 0;
    for (int i = 0; i < 4; ++i) lowest |= (u32(group + 4 * i) & 0x00010001) << 2 * i;
    const int byte = (lowest | lowest >> 15) & 255;
    const uint32_t low = u32(group + (col & 8)) & 0xFFFEFFFE;
    const uint32_t high = u32(group + (col & 8) + 4) & 0xFFFEFFFE;
    const int shift = (col & 16) / 4;
    const Eight q = {(low ^ low >> 1) >> shift & 0x0F0F0F0F,
                     (high ^ high >> 1) >> shift & 0x0F0F0F0F};
    return weights(plus(look_up(kLevels4, q), (byte & 1) * 4), flagged_scale(head, byte));
  }
};

// A 5-bit q picks two weights. 0: the high 2 bits of 8 s + 32; 2: their low 4, the first four in
// the low nibbles; 6: the low 4 bits of q, 16 bytes for two groups; 70: the fifth, a bit a group.
struct IQ2_KL : Blocks<256, 86> {
  static constexpr Layout kLayout = {.name = "IQ2_KL", .gguf_type = 157, .head_bytes = 2};
  static SYNOD_DECODER Octet octet(const uint8_t* row, const uint8_t* head, int col) {
    const uint8_t* b = block(row, col);
    const unsigned g = run(col, 32);
    const int pair = (col & 24) / 2;
    const uint32_t q = (u32(b + 6 + g / 2 * 16 + pair) >> g % 2 * 4 & 0x0F0F0F0F) |
                       (u32(b + 70 + pair) >> g & 0x01010101) << 4;
    const int s = (b[2 + g % 4] >> (g & 4) & 15) | (u16(b) >> 2 * g & 3) << 4;
    return weights({two_pairs(q), two_pairs(q >> 16)}, f16(head) * (s - 32));
  }
  static SYNOD_DECODER uint32_t two_pairs(uint32_t q) {
    const auto* firsts = reinterpret_cast<const uint8_t*>(kPairFirsts);
    const auto* seconds = reinterpret_cast<const uint8_t*>(kPairSeconds);
    return firsts[q & 31] | seconds[q & 31] << 8 | firsts[q >> 8 & 31] << 16 |
           static_cast<uint32_t>(seconds[q >> 8 & 31]) << 24;
  }
};

}  // namespace synod::quant
