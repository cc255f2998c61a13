#pragma once

#include "backends/cpu/avx2/readers/grid.h"

namespace synod::cpu::avx2 {

template <>
struct Reader<quant::IQ1_S> : Reading<2> {
  static constexpr const auto* kGrid = kPadded<quant::kGridIQ1>.points();
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t*) : Reading(at) {
    const Ints rest = eight_words(b + 34);
    scales[0] = each_f16(b) * floats((rest >> 11 & 14) + 1);
    offsets[0] = scales[0] * (floats(rest >> 15) * -0.25F - 0.875F);
    const Words to_top = cycle(1 << 13, 1 << 10, 1 << 7, 1 << 4);
    indices.set(0, b + 2, words_four_times(b + 34) * to_top >> 5 & 0x700);
    indices.set(16, b + 18, words_four_times(b + 42) * to_top >> 5 & 0x700);
  }
  SYNOD_AVX2_INLINE WordCursor cursor(int g) const { return {indices.at + 4 * g}; }
  SYNOD_AVX2_INLINE __m256i codes(int g) const { return group_points(*this, g); }
  Indices<32> indices;
};

template <>
struct Reader<quant::IQ1_M> : Reading<18> {
  static constexpr const auto* kGrid = kPadded<quant::kGridIQ1>.points();
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t*) : Reading(at) {
    const __m256 d = _mm256_cvtph_ps(_mm_set1_epi16(quant::IQ1_M::d_bits(b))) * 0.125F;
    const __m128i words = _mm256_castsi256_si128(each_u64(b + 48));
    const Ints s =
        as<Ints>(_mm256_cvtepu16_epi32(_mm_unpacklo_epi16(words, words))) >> (kLane & 1) * 6;
    set(0, d * floats((s << 1 & 14) + 1), 9);
    set(1, d * floats((s >> 2 & 14) + 1), 9);

    const __m256i pairs = _mm256_cvtepu8_epi16(load128(b + 32));
    const __m256i rest = pairs | _mm256_slli_epi16(pairs, 4);  // a nibble in each byte
    indices.set(0, b, as<Words>(_mm256_cvtepu8_epi16(_mm256_castsi256_si128(rest))) << 8 & 0x700);
    indices.set(16, b + 16,
                as<Words>(_mm256_cvtepu8_epi16(_mm256_extracti128_si256(rest, 1))) << 8 & 0x700);
    store256(lifts, masked(~_mm256_srli_epi16(rest, 2), 2));
    keep_in_memory(lifts);
  }
  SYNOD_AVX2_INLINE WordCursor cursor(int g) const { return {indices.at + 4 * g}; }
  SYNOD_AVX2_INLINE __m256i codes(int g) const {
    return _mm256_slli_epi16(group_points(*this, g), 3) | eight_times(lifts + 4 * g);
  }
  Indices<32> indices;
  alignas(32) uint8_t lifts[32];
};

// 2s + 1, for the s in each lane's top four bits.
SYNOD_AVX2_INLINE __m256 odd_scales(__m256i lanes) {
  return floats(as<Ints>(_mm256_srli_epi32(lanes, 27)) | 1);
}

template <>
struct Reader<quant::IQ2_XXS> : SignedReading<43> {
  static constexpr const auto* kGrid = kPadded<quant::kGridIQ2_XXS>.points();
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t*) : SignedReading(at) {
    const __m256 odd =
        _mm256_shuffle_ps(as<__m256>(load256(b + 2)), as<__m256>(load256(b + 34)), 0xDD);
    const __m256i rest = _mm256_permute4x64_epi64(as<__m256i>(odd), 0xD8);
    set(0, each_f16(b) * 0.125F * odd_scales(rest), kBias);
    signs = packed_signs(rest);
  }
  SYNOD_AVX2_INLINE ByteCursor cursor(int g) const {
    return {load_unaligned<uint32_t>(b + 2 + 8 * g)};
  }
  SYNOD_AVX2_INLINE __m256i codes(int g) const { return with_signs(group_points(*this, g), g); }
};

// d leads the block, and sixteen nibbles s lie at `nibbles`.
struct TwoBitReading : SignedReading<43> {
  SYNOD_AVX2_INLINE TwoBitReading(const uint8_t* at, int nibbles) : SignedReading(at) {
    const __m256 d = each_f16(b) * 0.125F;
    const Ints s = eight_bytes(b + nibbles);
    set(0, d * floats((s << 1 & 30) | 1), kBias);
    set(1, d * floats(s >> 3 | 1), kBias);
  }
  Indices<32> indices;
};

template <>
struct Reader<quant::IQ2_XS> : TwoBitReading {
  static constexpr const auto* kGrid = kPadded<quant::kGridIQ2_XS>.points();
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t*) : TwoBitReading(at, 66) {
    const auto first = as<Words>(load256(b + 2));
    const auto second = as<Words>(load256(b + 34));
    store256(indices.at, as<__m256i>(first & 511));
    store256(indices.at + 16, as<__m256i>(second & 511));
    keep_in_memory(indices.at);
    signs = with_parity(_mm256_permute4x64_epi64(
        _mm256_packus_epi16(as<__m256i>(first >> 9), as<__m256i>(second >> 9)), 0xD8));
  }
  SYNOD_AVX2_INLINE WordCursor cursor(int g) const { return {indices.at + 4 * g}; }
  SYNOD_AVX2_INLINE __m256i codes(int g) const { return with_signs(group_points(*this, g), g); }
};

template <>
struct Reader<quant::IQ2_S> : TwoBitReading {
  static constexpr const auto* kGrid = kPadded<quant::kGridIQ2_S>.points();
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t*) : TwoBitReading(at, 74) {
    indices.set(0, b + 2, bytes_four_times(b + 66) * cycle(256, 64, 16, 4) & 0x300);
    indices.set(16, b + 18, bytes_four_times(b + 70) * cycle(256, 64, 16, 4) & 0x300);
    signs = load256(b + 34);
  }
  SYNOD_AVX2_INLINE WordCursor cursor(int g) const { return {indices.at + 4 * g}; }
  SYNOD_AVX2_INLINE __m256i codes(int g) const { return with_signs(group_points(*this, g), g); }
};

template <>
struct Reader<quant::IQ3_XXS> : SignedReading<62> {
  static constexpr const auto* kGrid = kPadded<quant::kGridIQ3_XXS>.points();
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t*) : SignedReading(at) {
    const __m256i rest = load256(b + 66);
    set(0, each_f16(b) * 0.25F * odd_scales(rest), kBias);
    signs = packed_signs(rest);
  }
  SYNOD_AVX2_INLINE BytePairCursor cursor(int g) const {
    return {load_unaligned<uint64_t>(b + 2 + 8 * g)};
  }
  SYNOD_AVX2_INLINE __m256i codes(int g) const { return with_signs(group_points(*this, g), g); }
};

template <>
struct Reader<quant::IQ3_S> : SignedReading<15> {
  static constexpr const auto* kGrid = kPadded<quant::kGridIQ3_S>.points();
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t*) : SignedReading(at) {
    set(0, each_f16(b) * floats(eight_nibbles(b + 106) << 1 | 1), kBias);
    const Words bit = {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      const Words ninths = bit & load_unaligned<uint16_t>(b + 66 + 2 * i);
      indices.set(16 * i, b + 2 + 16 * i, as<Words>(ninths == bit) & 256);
    }
    signs = load256(b + 74);
  }
  SYNOD_AVX2_INLINE WordPairCursor cursor(int g) const { return {indices.at + 8 * g}; }
  SYNOD_AVX2_INLINE __m256i codes(int g) const { return with_signs(group_points(*this, g), g); }
  Indices<64> indices;
};

template <>
struct Reader<quant::IQ4_XS> : Reading<241> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t*) : Reading(at) {
    const Ints high = each_u32(b) >> (kLane * 2 + 12) & 48;
    set(0, each_f16(b) * floats((eight_nibbles(b + 4) | high) - 32), 128);
  }
  SYNOD_AVX2_INLINE __m256i codes(auto g) const {
    return look_up(quant::kLevels4, nibbles_by_16(b + 8, g), 128);
  }
};

}  // namespace synod::cpu::avx2
