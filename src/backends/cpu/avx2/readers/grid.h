// What the readers of formats with a grid share. Such a reader has `cursor(g)`, whose `next()`
// gives the grid indices of each of a group's octets in turn, and `kGrid`.
#pragma once

#include "backends/cpu/avx2/readers/reader.h"

namespace synod::cpu::avx2 {

// Points are fetched by blending 16-byte loads that have them in the right place, so a grid gets a
// margin. Gathers are a third slower on Zen 3, and Intel's microcode slows them on many processors.
template <class Point, size_t Count>
struct PaddedGrid {
  constexpr explicit PaddedGrid(const Point (&grid)[Count]) { std::copy_n(grid, Count, all + 4); }
  constexpr const Point* points() const { return all + 4; }
  Point all[Count + 8] = {};
};

template <auto& Grid>
inline constexpr PaddedGrid kPadded(Grid);

struct TwoIndices {
  uint64_t first, second;
};

// Hides an address, so that the compiler does not keep a register for each offset from it.
template <class T>
SYNOD_AVX2_INLINE const T* opaque(const T* address) {
  asm("" : "+r"(address));
  return address;
}

// Two octets.
SYNOD_AVX2_INLINE __m128i points(const uint64_t* grid, uint64_t a, uint64_t b) {
  return _mm_blend_epi32(_mm_loadu_si64(grid + a), load128(grid + b - 1), 12);
}
SYNOD_AVX2_INLINE __m128i points(const uint32_t* grid, TwoIndices a, TwoIndices b) {
  __m128i four = _mm_cvtsi32_si128(static_cast<int>(grid[a.first]));
  four = _mm_blend_epi32(four, load128(grid + a.second - 1), 2);
  four = _mm_blend_epi32(four, load128(grid + b.first - 2), 4);
  return _mm_blend_epi32(four, load128(grid + b.second - 3), 8);
}

template <class R>
SYNOD_AVX2_INLINE __m256i group_points(const R& reader, int g) {
  auto cursor = reader.cursor(g);
  __m128i halves[2];
#pragma GCC unroll 2
  for (__m128i& half : halves) {
    const auto first = cursor.next();
    half = points(opaque(R::kGrid), first, cursor.next());
  }
  return _mm256_set_m128i(halves[1], halves[0]);
}

// The loads of points keep the load units busy, so indices of a byte come out of a register.
SYNOD_AVX2_INLINE TwoIndices take_two(uint64_t& bytes) {
  TwoIndices two;
  asm("movzbl %b2, %k0\n\tmovzbl %h2, %k1\n\tshr $16, %2"
      : "=&r"(two.first), "=&R"(two.second), "+Q"(bytes)
      :
      : "cc");
  return two;
}

struct BytePairCursor {
  SYNOD_AVX2_INLINE TwoIndices next() { return take_two(bytes); }
  uint64_t bytes;
};

struct ByteCursor {
  SYNOD_AVX2_INLINE uint64_t next() {
    if (taken++ % 2 == 1) return two.second;
    two = take_two(bytes);
    return two.first;
  }
  uint64_t bytes;
  int taken = 0;
  TwoIndices two = {};
};

struct WordCursor {
  SYNOD_AVX2_INLINE uint64_t next() { return *at++; }
  const uint16_t* at;
};

struct WordPairCursor {
  SYNOD_AVX2_INLINE TwoIndices next() {
    at += 2;
    return {at[-2], at[-1]};
  }
  const uint16_t* at;
};

// The points are sizes, and `signs` has a byte for each octet.
template <int Largest>
struct SignedReading : Reading<2 * Largest> {
  static constexpr int kBias = Largest;
  using Reading<2 * Largest>::Reading;

  SYNOD_AVX2_INLINE __m256i with_signs(__m256i sizes, int g) const {
    // Both halves of the register get the four bytes, and then each byte gets its bit.
    constexpr int64_t kOnes = 0x0101010101010101;
    const int64_t first = g % 4 * 4 * kOnes;
    const __m256i source = g < 4 ? _mm256_permute2x128_si256(signs, signs, 0x00)
                                 : _mm256_permute2x128_si256(signs, signs, 0x11);
    const __m256i bytes = _mm256_shuffle_epi8(
        source, _mm256_setr_epi64x(first, first + kOnes, first + 2 * kOnes, first + 3 * kOnes));
    return plus(negate_where(sizes, own_bits(bytes)), kBias);
  }

  __m256i signs;
};

// Adds to seven signs in each byte the eighth, which makes the number of negatives even.
SYNOD_AVX2_INLINE __m256i with_parity(__m256i sevens) {
  constexpr auto kLow = static_cast<int64_t>(0x8000008000808000);  // 128 for 1, 2, 4 and 7
  constexpr int64_t kHigh = 0x0080800080000080;
  const __m256i folded = masked(sevens ^ _mm256_srli_epi16(sevens, 4), 15);
  return sevens | _mm256_shuffle_epi8(_mm256_setr_epi64x(kLow, kHigh, kLow, kHigh), folded);
}

// The same, from four times seven bits in each lane.
SYNOD_AVX2_INLINE __m256i packed_signs(__m256i lanes) {
  const auto pairs = as<Words>(_mm256_blend_epi16(lanes, _mm256_slli_epi32(lanes, 2), 0xAA));
  return with_parity(as<__m256i>((pairs & 0x007F) | (pairs << 1 & 0x7F00)));
}

// Grid indices of more than 8 bits.
template <int Count>
struct Indices {
  // Sets sixteen, from their low bytes and the rest of their bits.
  SYNOD_AVX2_INLINE void set(int first, const uint8_t* low, Words high) {
    store256(at + first, _mm256_cvtepu8_epi16(load128(low)) | as<__m256i>(high));
    keep_in_memory(at);
  }
  alignas(32) uint16_t at[Count];
};

// Each of four bytes, or words, as four words.
SYNOD_AVX2_INLINE Words bytes_four_times(const uint8_t* at) {
  return as<Words>(eight_times(at)) & 255;
}
SYNOD_AVX2_INLINE Words words_four_times(const uint8_t* at) {
  constexpr int64_t kFirst = 0x0100010001000100;
  constexpr int64_t kNext = 0x0202020202020202;
  const __m256i picks =
      _mm256_setr_epi64x(kFirst, kFirst + kNext, kFirst + 2 * kNext, kFirst + 3 * kNext);
  return as<Words>(_mm256_shuffle_epi8(each_u64(at), picks));
}
// Four words, four times over: as factors, they shift each by its own amount.
SYNOD_AVX2_INLINE Words cycle(uint16_t a, uint16_t b, uint16_t c, uint16_t d) {
  return Words{a, b, c, d, a, b, c, d, a, b, c, d, a, b, c, d};
}

}  // namespace synod::cpu::avx2
