#pragma once

#include "backends/cpu/avx2/readers/reader.h"

namespace synod::cpu::avx2 {

// A group's lift goes into its offset, so that each type needs only one table of levels.

// For the K types: the flags of the groups' first (0) or second (1) halves.
SYNOD_AVX2_INLINE Ints half_flags(const uint8_t* at, int half) {
  return each_u16(at) >> (kLane * 2 + half) & 1;
}
SYNOD_AVX2_INLINE Ints group_flags(uint8_t byte) { return each(byte) >> kLane & 1; }

SYNOD_AVX2_INLINE __m256i two_bit_levels(const uint8_t* at, auto g) {
  return look_up(quant::kLevels2, fields_by_32(at, g, 2), 31);
}
SYNOD_AVX2_INLINE __m256i three_bit_levels(const uint8_t* at, auto g) {
  return look_up(quant::kLevels3, fields_by_32(at, g, 2) | fields_by_32(at + 64, g, 1, 2), 63);
}
SYNOD_AVX2_INLINE __m256i five_bit_levels(const uint8_t* at, auto g) {
  return look_up(quant::kLevels5, fields_by_32(at, g, 4),
                 bit_to_top(bits_of(at + 128, g), number(g)), 128);
}

template <>
struct Reader<quant::IQ2_K> : Reading<48> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t*) : Reading(at) {
    const Ints s = eight_bytes(b + 4);
    set(0, each_f16(b) * floats((s & 15) - 8), 31 - 5 * half_flags(b + 2, 0));
    set(1, each_f16(b) * floats((s >> 4) - 8), 31 - 5 * half_flags(b + 2, 1));
  }
  SYNOD_AVX2_INLINE __m256i codes(auto g) const { return two_bit_levels(b + 12, g); }
};

template <>
struct Reader<quant::IQ3_K> : Reading<110> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t*) : Reading(at) {
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
      const Ints size = (eight_bytes(b + 6) >> 4 * half & 15) << 1 | 1;
      set(half, each_f16(b) * floats(half_flags(b + 4, half) != 0 ? -size : size),
          63 - 4 * half_flags(b + 2, half));
    }
  }
  SYNOD_AVX2_INLINE __m256i codes(auto g) const { return three_bit_levels(b + 14, g); }
};

template <int Top, int Lift>
struct SixBitLifts : Reading<Top> {
  SYNOD_AVX2_INLINE explicit SixBitLifts(const uint8_t* at) : Reading<Top>(at) {
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
      const Ints high = each_u32(at + 4) >> (kLane * 4 + 2 * half) & 3;
      const Ints s = (eight_bytes(at + 8) >> 4 * half & 15) | high << 4;
      this->set(half, each_f16(at) * floats(s - 32), 128 - Lift * half_flags(at + 2, half));
    }
  }
};

template <>
struct Reader<quant::IQ4_K> : SixBitLifts<241, 4> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t*) : SixBitLifts(at) {}
  SYNOD_AVX2_INLINE __m256i codes(auto g) const {
    return look_up(quant::kLevels4, nibbles_by_16(b + 16, g), 128);
  }
};

template <>
struct Reader<quant::IQ5_K> : SixBitLifts<249, 2> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t*) : SixBitLifts(at) {}
  SYNOD_AVX2_INLINE __m256i codes(auto g) const { return five_bit_levels(b + 16, g); }
};

template <>
struct Reader<quant::IQ6_K> : Reading<249> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t*) : Reading(at) {
    set(0, each_f16(b) * floats(signed_bytes(b + 4, 0)), 128 - half_flags(b + 2, 0));
    set(1, each_f16(b) * floats(signed_bytes(b + 4, 1)), 128 - half_flags(b + 2, 1));
  }
  SYNOD_AVX2_INLINE __m256i codes(int g) const {
    const __m256i q = fields_by_32(b + 20, g, 4);
    const __m256i high = load256(b + 148 + g / 4 * 32);
    const __m256i fifth = bit_to_top(high, g % 4 * 2);
    return _mm256_blendv_epi8(look_up(quant::kLevels6, q, fifth, 128),
                              look_up(quant::kLevels6, q, fifth, 128, 32),
                              bit_to_top(high, g % 4 * 2 + 1));
  }
};

template <>
struct Reader<quant::IQ2_KS> : Reading<48> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t* head) : Reading(at) {
    const Ints s = eight_nibbles(b + 2) | group_flags(b[1]) << 4;
    set(0, each_f16(head) * floats(s - 16), 31 - 5 * group_flags(b[0]));
  }
  SYNOD_AVX2_INLINE __m256i codes(auto g) const { return two_bit_levels(b + 6, g); }
};

template <>
struct Reader<quant::IQ3_KS> : Reading<110> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t* head) : Reading(at) {
    const Ints s = low_then_high(b + 2) | group_flags(b[0]) << 4;
    set(0, each_f16(head) * floats(s - 16), 63 - 4 * group_flags(b[1]));
  }
  SYNOD_AVX2_INLINE __m256i codes(auto g) const { return three_bit_levels(b + 6, g); }
};

template <int Top, int Lift>
struct FlaggedScales : Reading<Top> {
  SYNOD_AVX2_INLINE FlaggedScales(const uint8_t* at, const uint8_t* head, Ints bytes)
      : Reading<Top>(at) {
    this->set(0, each_f32(head) * floats((bytes & 254) - 127), 128 - Lift * (bytes & 1));
  }
};

template <>
struct Reader<quant::IQ4_KS> : FlaggedScales<241, 4> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t* head)
      : FlaggedScales(at, head, eight_bytes(at)) {}
  SYNOD_AVX2_INLINE __m256i codes(auto g) const {
    return look_up(quant::kLevels4, nibbles_by_16(b + 8, g), 128);
  }
};

template <>
struct Reader<quant::IQ5_KS> : FlaggedScales<249, 2> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t* head)
      : FlaggedScales(at, head, eight_bytes(at)) {}
  SYNOD_AVX2_INLINE __m256i codes(auto g) const { return five_bit_levels(b + 8, g); }
};

template <>
struct Reader<quant::IQ4_KSS> : FlaggedScales<241, 4> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t* head)
      : FlaggedScales(at, head, widen_bytes(lowest_bits(at) | lowest_bits(at + 64) << 32)) {}
  // Of 32 words.
  SYNOD_AVX2_INLINE static uint64_t lowest_bits(const uint8_t* at) {
    const __m256i tops = _mm256_packs_epi16(_mm256_slli_epi16(load256(at), 15),
                                            _mm256_slli_epi16(load256(at + 32), 15));
    return static_cast<uint32_t>(_mm256_movemask_epi8(_mm256_permute4x64_epi64(tops, 0xD8)));
  }
  SYNOD_AVX2_INLINE __m256i codes(int g) const {
    const Words words = as<Words>(each_u128(b + 16 * g)) & 0xFFFE;
    return look_up(quant::kLevels4, masked(stagger(as<__m256i>(words ^ words >> 1)), 15), 128);
  }
};

template <>
struct Reader<quant::IQ2_KL> : Reading<110> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t* head) : Reading(at) {
    const Ints s = low_then_high(b + 2) | (each_u32(b) >> kLane * 2 & 3) << 4;
    set(0, each_f16(head) * floats(s - 32), 63);
  }
  // Works on two groups, one in each half of a register; the compiler shares that between them.
  SYNOD_AVX2_INLINE __m256i codes(int g) const {
    const __m256i q = nibbles_by_16(b + 6, g / 2);
    const auto fifth = as<__m256i>(as<Ints>(each_u128(b + 70)) << (7 - (g & 6) - (kLane >> 2)));
    const __m256i firsts = look_up(quant::kPairFirsts, q, fifth, 63);
    const __m256i seconds = look_up(quant::kPairSeconds, q, fifth, 63);
    const __m256i low = _mm256_unpacklo_epi8(firsts, seconds);
    const __m256i high = _mm256_unpackhi_epi8(firsts, seconds);
    return g % 2 == 0 ? _mm256_permute2x128_si256(low, high, 0x20)
                      : _mm256_permute2x128_si256(low, high, 0x31);
  }
};

}  // namespace synod::cpu::avx2
