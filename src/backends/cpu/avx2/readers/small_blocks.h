#pragma once

#include "backends/cpu/avx2/readers/reader.h"

namespace synod::cpu::avx2 {

SYNOD_AVX2_INLINE __m256 strided_f16(const uint8_t* at, int step) {
  return _mm256_cvtph_ps(strided_words(at, step));
}

SYNOD_AVX2_INLINE __m256i five_bits(const uint8_t* fifths) {
  const auto set = as<Bytes>(own_bits(eight_times(fifths))) != 0;
  return nibbles_by_16(fifths + 4, 0) | masked(as<__m256i>(set), 16);
}

template <>
struct Reader<quant::Q4_1> : Reading<15> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t*) : Reading(at) {
    scales[0] = strided_f16(b, 20);
    offsets[0] = strided_f16(b + 2, 20);
  }
  SYNOD_AVX2_INLINE __m256i codes(auto g) const { return nibbles_by_16(b + 4, g, 20); }
};

template <>
struct Reader<quant::Q5_0> : Reading<31> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t*) : Reading(at) {
    set(0, strided_f16(b, 22), 16);
  }
  SYNOD_AVX2_INLINE __m256i codes(int g) const { return five_bits(b + 22 * g + 2); }
};

template <>
struct Reader<quant::Q5_1> : Reading<31> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t*) : Reading(at) {
    scales[0] = strided_f16(b, 24);
    offsets[0] = strided_f16(b + 2, 24);
  }
  SYNOD_AVX2_INLINE __m256i codes(int g) const { return five_bits(b + 24 * g + 4); }
};

template <>
struct Reader<quant::IQ4_NL> : Reading<241> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t*) : Reading(at) {
    set(0, strided_f16(b, 18), 128);
  }
  SYNOD_AVX2_INLINE __m256i codes(auto g) const {
    return look_up(quant::kLevels4, nibbles_by_16(b + 2, g, 18), 128);
  }
};

template <>
struct Reader<quant::MXFP4> : Reading<24> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t*) : Reading(at) {
    const Ints e = as<Ints>(_mm256_cvtepu16_epi32(strided_words(b, 17))) & 255;
    set(0, as<__m256>(e < 2 ? (e + 1) << 21 : (e - 1) << 23), 12);
  }
  SYNOD_AVX2_INLINE __m256i codes(auto g) const {
    return look_up(quant::kTwiceE2M1, nibbles_by_16(b + 1, g, 17), 12);
  }
};

// Half the size of the E4M3 number in the even (0) or odd (1) byte of each word.
SYNOD_AVX2_INLINE __m256 half_of_e4m3(__m128i words, int half) {
  const __m128i moved = half == 0 ? _mm_slli_epi16(words, 7) : _mm_srli_epi16(words, 1);
  return _mm256_cvtph_ps(moved & _mm_set1_epi16(0x3F80)) * 128;
}

template <>
struct Reader<quant::NVFP4> : Reading<24> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t*) : Reading(at) {
    __m128i all = _mm_setr_epi32(load_unaligned<int>(b), load_unaligned<int>(b + 36),
                                 load_unaligned<int>(b + 72), load_unaligned<int>(b + 108));
    all = _mm_andnot_si128(_mm_cmpeq_epi8(all, _mm_set1_epi8(127)), all);
    set(0, half_of_e4m3(all, 0), 12);
    set(1, half_of_e4m3(all, 1), 12);
  }
  SYNOD_AVX2_INLINE __m256i codes(int g) const {
    const uint8_t* at = b + g / 2 * 36 + 4 + g % 2 * 16;
    const __m256i twice = _mm256_blend_epi32(each_u64(at), each_u64(at + 8), 0xF0);
    const __m256i q = masked(_mm256_srlv_epi64(twice, _mm256_setr_epi64x(0, 4, 0, 4)), 15);
    return look_up(quant::kTwiceE2M1, q, 12);
  }
};

template <>
struct Reader<quant::NVFP4Planar> : Reading<24> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t* plane) : Reading(at) {
    set(0, signed_scales(plane, 0), 12);
    set(1, signed_scales(plane, 1), 12);
  }
  SYNOD_AVX2_INLINE static __m256 signed_scales(const uint8_t* plane, int half) {
    const Ints signs = signed_bytes(plane, half) & INT32_MIN;
    return as<__m256>(as<Ints>(half_of_e4m3(load128(plane), half)) | signs);
  }
  SYNOD_AVX2_INLINE __m256i codes(int g) const {
    const __m256i words = _mm256_cvtepu8_epi16(load128(b + 16 * g));
    return look_up(quant::kTwiceE2M1, masked(words | _mm256_slli_epi16(words, 4), 15), 12);
  }
};

}  // namespace synod::cpu::avx2
