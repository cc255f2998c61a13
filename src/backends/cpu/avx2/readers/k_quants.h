#pragma once

#include "backends/cpu/avx2/readers/reader.h"

namespace synod::cpu::avx2 {

template <>
struct Reader<quant::Q2_K> : Reading<3> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t*) : Reading(at) {
    const Ints both = eight_words(b);
    const __m256 d = each_f16(b + 80);
    const __m256 least = -each_f16(b + 82);
    scales[0] = d * floats(both & 15);
    offsets[0] = least * floats(both >> 4 & 15);
    scales[1] = d * floats(both >> 8 & 15);
    offsets[1] = least * floats(both >> 12);
  }
  SYNOD_AVX2_INLINE __m256i codes(auto g) const { return fields_by_32(b + 16, g, 2); }
};

template <>
struct Reader<quant::Q3_K> : Reading<7> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t*) : Reading(at) {
    const auto words = as<Ints>(_mm256_cvtepu16_epi32(_mm256_castsi256_si128(each_u64(b + 96))));
    const Ints low = words >> (kLane & 4);
    const Ints high = each_u32(b + 104) >> Ints{0, 16, 2, 18, 4, 20, 6, 22};
    const __m256 d = each_f16(b + 108);
    set(0, d * floats(((low & 15) | (high << 4 & 48)) - 32), 4);
    set(1, d * floats(((low >> 8 & 15) | (high >> 4 & 48)) - 32), 4);
  }
  SYNOD_AVX2_INLINE __m256i codes(auto g) const {
    return fields_by_32(b + 32, g, 2) | fields_by_32(b, g, 1, 2);
  }
};

template <int Top>
struct SixBitReading : Reading<Top> {
  SYNOD_AVX2_INLINE explicit SixBitReading(const uint8_t* at) : Reading<Top>(at) {
    // Each lane gets the byte with a number's low bits and, for the last four, that with its high.
    constexpr int kNone = -1 << 16;
    const Ints s_bytes = Ints{0xFF04, 0xFF05, 0xFF06, 0xFF07, 0x40C, 0x50D, 0x60E, 0x70F} | kNone;
    const Ints m_bytes = Ints{0xFF08, 0xFF09, 0xFF0A, 0xFF0B, 0x80C, 0x90D, 0xA0E, 0xB0F} | kNone;
    const auto s = as<Ints>(_mm256_shuffle_epi8(each_u128(at), as<__m256i>(s_bytes)));
    const auto m = as<Ints>(_mm256_shuffle_epi8(each_u128(at), as<__m256i>(m_bytes)));
    const Ints low = {63, 63, 63, 63, 15, 15, 15, 15};
    const __m256 factors =
        _mm256_cvtph_ps(_mm_castps_si128(_mm_set1_ps(load_unaligned<float>(at))));
    this->scales[0] = _mm256_moveldup_ps(factors) * floats((s & low) | (s >> 10 & 48));
    this->offsets[0] =
        -_mm256_movehdup_ps(factors) * floats((m >> (kLane & 4) & low) | (m >> 10 & 48));
  }
};

template <>
struct Reader<quant::Q4_K> : SixBitReading<15> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t*) : SixBitReading(at) {}
  SYNOD_AVX2_INLINE __m256i codes(auto g) const { return fields_by_32(b + 16, g, 4); }
};

template <>
struct Reader<quant::Q5_K> : SixBitReading<31> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t*) : SixBitReading(at) {}
  SYNOD_AVX2_INLINE __m256i codes(auto g) const {
    return fields_by_32(b + 48, g, 4) | fields_by_32(b + 16, g, 1, 4);
  }
};

template <>
struct Reader<quant::Q6_K> : Reading<63> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t*) : Reading(at) {
    const __m256 d = each_f16(b + 208);
    set(0, d * floats(signed_bytes(b + 192, 0)), 32);
    set(1, d * floats(signed_bytes(b + 192, 1)), 32);
  }
  SYNOD_AVX2_INLINE __m256i codes(auto g) const {
    const __m256i low = bytes_of(b + number(g) % 2 * 32, g, 64);
    return field(low, (number(g) & 2) * 2, 4) | fields_by_32(b + 128, g, 2, 4);
  }
};

}  // namespace synod::cpu::avx2
