// The product of a span of weights with one input, in the order that suits the format's reader.
// Converting and scaling a vector of sums costs as much as making it, so where it can, an order
// lets sums of several vectors be added first.
#pragma once

#include "backends/cpu/avx2/readers/grid.h"

#define SYNOD_AVX2_LAMBDA SYNOD_AVX2 __attribute__((always_inline))

namespace synod::cpu::avx2 {

template <class F>
concept HasGrid = requires {
  Reader<F>::kGrid;
};
template <class F>
concept HasPairs = requires(Reader<F> reader) {
  reader.codes(Pair{});
};

template <class F>
constexpr InputKind input_for() {
  if (HasGrid<F>) return InputKind::octets;
  if (!HasPairs<F>) return InputKind::blocks;
  return Reader<F>::kTop > 128 ? InputKind::pairs_for_bytes : InputKind::pairs;
}

SYNOD_AVX2_INLINE __m256i widen_sums(__m256i words) {
  return _mm256_madd_epi16(words, _mm256_set1_epi16(1));
}

SYNOD_AVX2_INLINE __m256 add_scaled(__m256i sums, __m256 scales, __m256 total) {
  return _mm256_fmadd_ps(_mm256_cvtepi32_ps(sums), scales, total);
}

template <class F>
SYNOD_AVX2_INLINE __m256 add_offsets(const Reader<F>& reader, const Int8Block& x, __m256 total) {
  if constexpr (F::kLayout.group == 32) {
    return _mm256_fmadd_ps(reader.offsets[0], _mm256_load_ps(x.sums), total);
  } else {
    total = _mm256_fmadd_ps(reader.offsets[0], _mm256_load_ps(x.half_sums[0]), total);
    return _mm256_fmadd_ps(reader.offsets[1], _mm256_load_ps(x.half_sums[1]), total);
  }
}

// Each function adds the span's products to the lanes of `total`.

// A vector is a group.
template <class F>
SYNOD_AVX2_INLINE __m256 add_span(const Reader<F>& reader, const Int8Block& x, __m256 total) {
  constexpr bool kHalves = F::kLayout.group == 16;
  alignas(32) float scales[2][Int8Block::kGroups];
  _mm256_store_ps(scales[0], reader.scales[0] * _mm256_load_ps(x.scales));
  if constexpr (kHalves) _mm256_store_ps(scales[1], reader.scales[1] * _mm256_load_ps(x.scales));
  keep_in_memory(scales);
  __m256 totals[2] = {total, add_offsets(reader, x, _mm256_setzero_ps())};
#pragma GCC unroll 8
  for (int g = 0; g < Int8Block::kGroups; ++g) {
    const __m256i words = _mm256_maddubs_epi16(reader.codes(g), load256(x.values + 32 * g));
    __m256 scale = each_f32(&scales[0][g]);
    if constexpr (kHalves) scale = _mm256_blend_ps(scale, each_f32(&scales[1][g]), 0xF0);
    totals[g % 2] = add_scaled(widen_sums(words), scale, totals[g % 2]);
  }
  return totals[0] + totals[1];
}

// Sums in 16 bits, of which `Room` can be added without overflow, or with none in 32 bits.
template <int Room>
struct Partial {
  __m256i lanes;
  SYNOD_AVX2_INLINE __m256i wide() const { return Room > 0 ? widen_sums(lanes) : lanes; }
  SYNOD_AVX2_INLINE __m256i addable() const { return Room > 1 ? lanes : wide(); }
  SYNOD_AVX2_INLINE static Partial<Room / 2> add(__m256i a, __m256i b) {
    return {Room > 1 ? _mm256_add_epi16(a, b) : _mm256_add_epi32(a, b)};
  }
};

// Halves the lanes that each of two vectors' groups has.
template <int Bits, int Room>
SYNOD_AVX2_INLINE auto fold(Partial<Room> first, Partial<Room> second) {
  const __m256i a = first.addable();
  const __m256i b = second.addable();
  return Bits == 32 ? Partial<Room>::add(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b))
                    : Partial<Room>::add(_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b));
}

template <class F>
SYNOD_AVX2_INLINE auto pair_sums(const Reader<F>& reader, const Int8Block& x, int g, int half) {
  using Products = Partial<std::max(1, 128 / Reader<F>::kTop)>;
  const auto of_half = [&](int which) SYNOD_AVX2_LAMBDA {
    const int8_t* values = x.values + 64 * g + 32 * which;
    return Products{_mm256_maddubs_epi16(reader.codes(Pair{g, which}), load256(values))};
  };
  if constexpr (F::kLayout.group == 16) {
    return of_half(half);
  } else {
    return Products::add(of_half(0).addable(), of_half(1).addable());
  }
}

// Half a vector is half a group, and the sums are folded until a lane is one.
template <HasPairs F>
SYNOD_AVX2_INLINE __m256 add_span(const Reader<F>& reader, const Int8Block& x, __m256 total) {
#pragma GCC unroll 2
  for (int half = 0; half < 32 / F::kLayout.group; ++half) {
    const auto first = fold<32>(pair_sums(reader, x, 0, half), pair_sums(reader, x, 1, half));
    const auto second = fold<32>(pair_sums(reader, x, 2, half), pair_sums(reader, x, 3, half));
    total = add_scaled(fold<64>(first, second).wide(),
                       reader.scales[half] * _mm256_load_ps(x.scales), total);
  }
  return add_offsets(reader, x, total);
}

// The products of octet k of groups 2h, 2h + 1, 2h + 4 and 2h + 5, whose grid points are given.
//
// Signs go onto the input. Bytes with an octet's even and odd signs alternate, and a multiplication
// shifts each two to the top. Their lowest bit is set, since a zero would clear the input.
template <class R>
SYNOD_AVX2_INLINE __m256i octet_products(const R& reader, __m256i points, __m256i x, int h, int k) {
  if constexpr (requires { reader.signs; }) {
    const __m256i one = _mm256_set1_epi8(1);
    const __m256i even = _mm256_add_epi8(reader.signs, reader.signs) | one;
    const __m256i odd = reader.signs | one;
    const __m256i both = h == 0 ? _mm256_unpacklo_epi8(even, odd) : _mm256_unpackhi_epi8(even, odd);
    const int64_t low = 0x0100010001000100 + k * 0x0202020202020202;
    const int64_t high = low + 0x0808080808080808;
    const auto words =
        as<Words>(_mm256_shuffle_epi8(both, _mm256_setr_epi64x(low, high, low, high)));
    x = _mm256_sign_epi8(x, as<__m256i>(words * cycle(64, 16, 4, 1)));
  } else if constexpr (requires { reader.lifts; }) {
    const int64_t low = (8 * h + k) * 0x0101010101010101;
    const int64_t high = low + 0x0404040404040404;
    points = _mm256_slli_epi16(points, 3) |
             _mm256_shuffle_epi8(load256(reader.lifts), _mm256_setr_epi64x(low, high, low, high));
  }
  return _mm256_maddubs_epi16(points, x);
}

// A quarter of a vector is an octet, and each quarter belongs to another group. Points are at most
// 62, so two vectors of products can be added in 16 bits.
template <HasGrid F>
SYNOD_AVX2_INLINE __m256 add_span(const Reader<F>& reader, const Int8Block& x, __m256 total) {
#pragma GCC unroll 2
  for (int h = 0; h < 2; ++h) {
    __m128i halves[4][2];
#pragma GCC unroll 2
    for (int side = 0; side < 2; ++side) {
      auto first = reader.cursor(2 * h + 4 * side);
      auto second = reader.cursor(2 * h + 4 * side + 1);
#pragma GCC unroll 4
      for (int k = 0; k < 4; ++k) {
        halves[k][side] = points(opaque(Reader<F>::kGrid), first.next(), second.next());
        asm volatile("" : "+x"(halves[k][side]));  // or the compiler takes all the indices first
      }
    }
    __m256i words[4];
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) {
      words[k] = octet_products(reader, _mm256_set_m128i(halves[k][1], halves[k][0]),
                                load256(x.values + 128 * h + 32 * k), h, k);
    }
    const auto scales = [&](int half) SYNOD_AVX2_LAMBDA {
      const __m256 all = reader.scales[half] * _mm256_load_ps(x.scales);
      return h == 0 ? _mm256_unpacklo_ps(all, all) : _mm256_unpackhi_ps(all, all);
    };
    const __m256i first = widen_sums(_mm256_add_epi16(words[0], words[1]));
    const __m256i second = widen_sums(_mm256_add_epi16(words[2], words[3]));
    if constexpr (F::kLayout.group == 16) {
      total = add_scaled(second, scales(1), add_scaled(first, scales(0), total));
    } else {
      total = add_scaled(_mm256_add_epi32(first, second), scales(0), total);
    }
  }
  if constexpr (requires { reader.signs; }) return total;
  return add_offsets(reader, x, total);
}

}  // namespace synod::cpu::avx2
