#pragma once

#include "backends/cpu/avx2/readers/grid.h"

namespace synod::cpu::avx2 {

// The trellis's sums of four bytes are its codes plus this.
inline constexpr int kTrellisBias = 126;

// A group's codes, from the seed of each four weights. With `Shared`, each two lanes hold the same
// seed, and the second goes on where the first ends. All steps are taken at once, by powers of the
// constant.
template <bool Shared>
SYNOD_AVX2_INLINE __m256i walk(Ints seeds) {
  using Unsigned = uint32_t __attribute__((vector_size(32)));
  constexpr uint32_t k1 = quant::kTrellisStep, k2 = k1 * k1, k3 = k2 * k1, k4 = k3 * k1;
  constexpr Unsigned kFirst = {k1, k2, k3, k4, k1, k2, k3, k4};
  const Unsigned kSecond = Shared ? kFirst * k4 : kFirst;
  const auto states = as<__m256i>(seeds + static_cast<int>(quant::kTrellisStart));
  const __m256i starts[4] = {
      _mm256_shuffle_epi32(states, 0x00), _mm256_shuffle_epi32(states, Shared ? 0x00 : 0x55),
      _mm256_shuffle_epi32(states, 0xAA), _mm256_shuffle_epi32(states, Shared ? 0xAA : 0xFF)};
  const __m256i ones = _mm256_set1_epi8(1);
  __m256i pairs[4];
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    const Unsigned steps = as<Unsigned>(starts[i]) * (i % 2 == 0 ? kFirst : kSecond);
    pairs[i] = _mm256_maddubs_epi16(masked(as<__m256i>(steps), 63), ones);
  }
  return _mm256_packus_epi16(_mm256_maddubs_epi16(_mm256_packus_epi16(pairs[0], pairs[1]), ones),
                             _mm256_maddubs_epi16(_mm256_packus_epi16(pairs[2], pairs[3]), ones));
}

// Four 16-bit seeds, in the even lanes.
SYNOD_AVX2_INLINE Ints four_seeds(const uint8_t* at) {
  return as<Ints>(_mm256_cvtepu16_epi64(_mm256_castsi256_si128(each_u64(at))));
}

SYNOD_AVX2_INLINE __m256 level_scales(Ints nibbles) {
  return floats(as<Ints>(look_up(quant::kLevels4, as<__m256i>(nibbles << 24), 0)) >> 24);
}

template <>
struct Reader<quant::IQ1_KT> : Reading<252> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t* head) : Reading(at) {
    set(0, each_f32(head) * level_scales(eight_bytes(b) & 15), kTrellisBias);
    const auto middle = as<Words>(_mm256_cvtepu8_epi16(load128(b + 40)));
    indices.set(0, b + 8, (middle << 8 & 0xF00) | thirteenths(b));
    indices.set(16, b + 24, (middle << 4 & 0xF00) | thirteenths(b + 4));
  }
  SYNOD_AVX2_INLINE static Words thirteenths(const uint8_t* at) {
    return bytes_four_times(at) * cycle(256, 128, 64, 32) & 0x1000;
  }
  SYNOD_AVX2_INLINE __m256i codes(int g) const {
    return walk<true>(four_seeds(reinterpret_cast<const uint8_t*>(indices.at + 4 * g)));
  }
  Indices<32> indices;
};

template <>
struct Reader<quant::IQ2_KT> : Reading<252> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t* head) : Reading(at) {
    set(0, each_f32(head) * quant::IQ2_KT::kGain * level_scales(low_then_high(b)), kTrellisBias);
  }
  SYNOD_AVX2_INLINE __m256i codes(int g) const { return walk<true>(four_seeds(b + 4 + 8 * g)); }
};

template <>
struct Reader<quant::IQ3_KT> : Reading<252> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t* head) : Reading(at) {
    set(0, each_f32(head) * quant::IQ3_KT::kGain * floats(low_then_high(b)), kTrellisBias);
  }
  SYNOD_AVX2_INLINE __m256i codes(int g) const {
    const __m256i sizes =
        _mm256_abs_epi8(plus(walk<true>(four_seeds(b + 4 + 8 * g)), -kTrellisBias));
    return plus(negate_where(sizes, masked(load256(b + 68), 1 << g)), kTrellisBias);
  }
};

template <>
struct Reader<quant::IQ4_KT> : Reading<252> {
  SYNOD_AVX2_INLINE Reader(const uint8_t* at, const uint8_t* head) : Reading(at) {
    set(0, each_f32(head) * floats((as<Ints>(load256(b)) >> 1 & 127) - 64), kTrellisBias);
  }
  SYNOD_AVX2_INLINE __m256i codes(int g) const {
    const Ints group = each_u32(b + 4 * g);
    const Ints middle = eight_bytes(b + 96 + g % 4 * 8) << (8 - (g & 4)) & 0xF00;
    const Ints high = (group >> (kLane * 3 + 8) & 7) | (group << 3 & 8);
    return walk<false>(eight_bytes(b + 32 + 8 * g) | middle | high << 12);
  }
};

}  // namespace synod::cpu::avx2
