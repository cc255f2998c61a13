// Readers take a span of 256 weights apart with AVX2. They are the fast twins of the decoders in
// src/quant, whose comments give the layouts and against which they are tested.
//
// Reader<F>(blocks, scales) works out the scales and offsets of the span's eight groups of 32, and
// codes(g) gives a group's unsigned codes, none above kTop: weight = scale * code + offset. `g` is
// a constant once loops are unrolled. Where it is declared `auto`, it may also be a Pair.
#pragma once

#include "backends/cpu/avx2/registers.h"
#include "quant/octet_formats.h"

namespace synod::cpu::avx2 {

template <class F>
struct Reader {};

// One number for each group.
using Ints = int32_t __attribute__((vector_size(32)));
using Bytes = uint8_t __attribute__((vector_size(32)));
using Words = uint16_t __attribute__((vector_size(32)));

inline constexpr Ints kLane = {0, 1, 2, 3, 4, 5, 6, 7};

template <class To, class From>
SYNOD_AVX2_INLINE To as(From x) {
  return reinterpret_cast<To>(x);
}

template <int Top>
struct Reading {
  static constexpr int kTop = Top;

  explicit Reading(const uint8_t* blocks) : b(blocks) {}

  // weight = scale * (code - zero)
  SYNOD_AVX2_INLINE void set(int half, __m256 scale, float zero) {
    scales[half] = scale;
    offsets[half] = scale * -zero;
  }
  SYNOD_AVX2_INLINE void set(int half, __m256 scale, Ints zero) {
    scales[half] = scale;
    offsets[half] = scale * _mm256_cvtepi32_ps(as<__m256i>(-zero));
  }

  const uint8_t* b;
  // Formats with groups of 16 have those of each group's second half at index 1.
  __m256 scales[2];
  __m256 offsets[2];
};

SYNOD_AVX2_INLINE __m256 floats(Ints x) { return _mm256_cvtepi32_ps(as<__m256i>(x)); }

SYNOD_AVX2_INLINE Ints each(int32_t x) { return as<Ints>(_mm256_set1_epi32(x)); }
SYNOD_AVX2_INLINE Ints each_u16(const uint8_t* at) { return each(load_unaligned<uint16_t>(at)); }
// As a float, since AMD's integer broadcast takes an arithmetic unit as well as a load.
SYNOD_AVX2_INLINE __m256 each_f32(const void* at) {
  return _mm256_set1_ps(load_unaligned<float>(at));
}
SYNOD_AVX2_INLINE Ints each_u32(const void* at) { return as<Ints>(each_f32(at)); }
SYNOD_AVX2_INLINE __m256i each_u64(const void* at) {
  return as<__m256i>(_mm256_set1_pd(load_unaligned<double>(at)));
}
SYNOD_AVX2_INLINE __m256i each_u128(const void* at) {
  return _mm256_broadcastsi128_si256(load128(at));
}
SYNOD_AVX2_INLINE __m256 each_f16(const uint8_t* at) {
  return _mm256_cvtph_ps(_mm_set1_epi16(load_unaligned<int16_t>(at)));
}

SYNOD_AVX2_INLINE Ints widen_bytes(uint64_t bytes) {
  return as<Ints>(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(static_cast<int64_t>(bytes))));
}
SYNOD_AVX2_INLINE Ints eight_bytes(const uint8_t* at) {
  return widen_bytes(load_unaligned<uint64_t>(at));
}
SYNOD_AVX2_INLINE Ints eight_words(const uint8_t* at) {
  return as<Ints>(_mm256_cvtepu16_epi32(load128(at)));
}
SYNOD_AVX2_INLINE Ints eight_nibbles(const uint8_t* at) { return each_u32(at) >> kLane * 4 & 15; }
// The low nibbles of four bytes, then their high ones.
SYNOD_AVX2_INLINE Ints low_then_high(const uint8_t* at) {
  return each_u32(at) >> Ints{0, 8, 16, 24, 4, 12, 20, 28} & 15;
}
// Of sixteen signed bytes, the even (0) or odd (1) ones.
SYNOD_AVX2_INLINE Ints signed_bytes(const uint8_t* at, int half) {
  return eight_words(at) << (24 - 8 * half) >> 24;
}
// Eight 16-bit numbers that lie `step` bytes apart.
SYNOD_AVX2_INLINE __m128i strided_words(const uint8_t* at, int step) {
  __v8hi words = {};
#pragma GCC unroll 8
  for (int i = 0; i < 8; ++i) words[i] = load_unaligned<int16_t>(at + i * step);
  return as<__m128i>(words);
}

SYNOD_AVX2_INLINE __m256i plus(__m256i bytes, int amount) {
  return _mm256_add_epi8(bytes, _mm256_set1_epi8(static_cast<char>(amount)));
}
SYNOD_AVX2_INLINE __m256i masked(__m256i bytes, int mask) {
  return bytes & _mm256_set1_epi8(static_cast<char>(mask));
}

// In place of a group: the first (0) or second (1) 16 weights of groups g and g + 4.
struct Pair {
  int g;
  int half;
};
constexpr int number(int g) { return g; }
constexpr int number(Pair pair) { return pair.g; }

SYNOD_AVX2_INLINE __m256i load_two(const uint8_t* low, const uint8_t* high) {
  return _mm256_set_m128i(load128(high), load128(low));
}

// The 32 bytes at `at` for a group of the first four, or `distance` further on for the others.
SYNOD_AVX2_INLINE __m256i bytes_of(const uint8_t* at, int g, int distance) {
  return load256(at + g / 4 * distance);
}
SYNOD_AVX2_INLINE __m256i bytes_of(const uint8_t* at, Pair pair, int distance) {
  return load_two(at + 16 * pair.half, at + 16 * pair.half + distance);
}

// The high half of `twice`, a nibble down.
SYNOD_AVX2_INLINE __m256i stagger(__m256i twice) {
  return _mm256_srlv_epi64(twice, _mm256_setr_epi64x(0, 0, 4, 4));
}

// 32 bytes that have a bit for each group, with this one's at number(g).
SYNOD_AVX2_INLINE __m256i bits_of(const uint8_t* at, int) { return load256(at); }
SYNOD_AVX2_INLINE __m256i bits_of(const uint8_t* at, Pair pair) {
  return stagger(each_u128(at + 16 * pair.half));
}

// `width` bits of each byte, moved from bit `from` to bit `to`.
SYNOD_AVX2_INLINE __m256i field(__m256i bytes, int from, int width, int to = 0) {
  const __m256i moved = from == to  ? bytes
                        : from > to ? _mm256_srli_epi16(bytes, from - to)
                                    : _mm256_slli_epi16(bytes, to - from);
  return masked(moved, ((1 << width) - 1) << to);
}

// As `Blocks::fields_by_32`, moved up to bit `to`.
SYNOD_AVX2_INLINE __m256i fields_by_32(const uint8_t* at, auto g, int width, int to = 0) {
  if (width == 1) return field(bits_of(at, g), number(g), 1, to);
  const int bit = number(g) % 4 * width;
  return field(bytes_of(at + bit / 8 * 32, g, 16 * width), bit % 8, width, to);
}

// As `Blocks::nibbles_by_16`, for groups that lie `step` bytes apart.
SYNOD_AVX2_INLINE __m256i nibbles_by_16(const uint8_t* at, int g, int step = 16) {
  return masked(stagger(each_u128(at + g * step)), 15);
}
SYNOD_AVX2_INLINE __m256i nibbles_by_16(const uint8_t* at, Pair pair, int step = 16) {
  return field(load_two(at + pair.g * step, at + (pair.g + 4) * step), 4 * pair.half, 4);
}

// Each of four bytes, eight times.
SYNOD_AVX2_INLINE __m256i eight_times(const void* four) {
  constexpr int64_t kOnes = 0x0101010101010101;
  return _mm256_shuffle_epi8(as<__m256i>(each_u32(four)),
                             _mm256_setr_epi64x(0, kOnes, 2 * kOnes, 3 * kOnes));
}
// Keeps bit i of byte i, in each eight bytes.
SYNOD_AVX2_INLINE __m256i own_bits(__m256i bytes) {
  return bytes & _mm256_set1_epi64x(static_cast<int64_t>(0x8040201008040201));
}
// Negates the bytes whose flag, from 0 to 128, is not zero. Adding 127 moves that to the top bit.
SYNOD_AVX2_INLINE __m256i negate_where(__m256i bytes, __m256i flags) {
  return _mm256_sign_epi8(bytes, plus(flags, 127));
}

// Sixteen entries of a table of levels, plus `bias`.
template <int Size>
SYNOD_AVX2_INLINE __m256i look_up(const int8_t (&levels)[Size], __m256i q, int bias,
                                  int first = 0) {
  Bytes table = {};
#pragma GCC unroll 32
  for (int i = 0; i < 32; ++i) table[i] = levels[(first + i % 16) % Size] + bias;
  return _mm256_shuffle_epi8(as<__m256i>(table), q);
}
// The same for 32 entries, with the fifth bit of each index in the top bit of `fifth`.
template <int Size>
SYNOD_AVX2_INLINE __m256i look_up(const int8_t (&levels)[Size], __m256i q, __m256i fifth, int bias,
                                  int first = 0) {
  return _mm256_blendv_epi8(look_up(levels, q, bias, first), look_up(levels, q, bias, first + 16),
                            fifth);
}
SYNOD_AVX2_INLINE __m256i bit_to_top(__m256i bytes, int bit) {
  return _mm256_slli_epi16(bytes, 7 - bit);
}

// Makes the compiler read an array back from memory. Loads are cheaper than the shuffles with which
// it would pick the numbers out of registers.
template <class T>
SYNOD_AVX2_INLINE void keep_in_memory(T& array) {
  asm("" : "+m"(array));
}

}  // namespace synod::cpu::avx2
