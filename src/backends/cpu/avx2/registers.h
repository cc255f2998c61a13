// Short names for loads, stores and shuffles that several kernels use.
#pragma once

#include <immintrin.h>

#include "backends/cpu/avx2/avx2.h"

namespace synod::cpu::avx2 {

SYNOD_AVX2_INLINE __m128i load128(const void* from) {
  return _mm_loadu_si128(static_cast<const __m128i*>(from));
}

SYNOD_AVX2_INLINE __m256i load256(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

SYNOD_AVX2_INLINE void store256(void* to, __m256i x) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), x);
}

SYNOD_AVX2_INLINE float lane_sum(__m256 x) {
  __m128 sum = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
  sum += _mm_movehl_ps(sum, sum);
  return _mm_cvtss_f32(sum + _mm_movehdup_ps(sum));
}

SYNOD_AVX2_INLINE __m256 from_bf16(__m128i bits) {
  return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
}

// Rows `first`, `first + spacing` and so on, which between them read a matrix as kCount streams.
// Past the matrix's end, its last row again.
template <int kCount>
struct SpreadRows {
  static int64_t spacing(const quant::Matrix& w) { return ceil_div(w.rows, kCount); }

  SpreadRows(const quant::Matrix& w, int64_t first) {
#pragma GCC unroll 8
    for (int s = 0; s < kCount; ++s) index[s] = std::min(first + s * spacing(w), w.rows - 1);
  }

  int64_t index[kCount];
};

// The weight rows that make up half of a panel's lanes. Past the matrix's end, its last row again.
struct EightRows {
  EightRows(const quant::Matrix& w, int half) {
    for (int r = 0; r < 8; ++r) {
      index[r] = std::min<int64_t>(half * 8 + r, w.rows - 1);
      at[r] = w.row(index[r]);
    }
  }

  int64_t index[8];
  const std::byte* at[8];
};

// Takes 16 bytes at `offset` of each row. Lane r of out[i] becomes row r's i-th four.
SYNOD_AVX2_INLINE void transpose_dwords(const std::byte* const rows[8], int64_t offset,
                                        __m256i out[4]) {
  __m256i in[4];
#pragma GCC unroll 4
  for (int r = 0; r < 4; ++r) {
    in[r] = _mm256_set_m128i(load128(rows[r + 4] + offset), load128(rows[r] + offset));
  }
  const __m256i low01 = _mm256_unpacklo_epi32(in[0], in[1]);
  const __m256i low23 = _mm256_unpacklo_epi32(in[2], in[3]);
  const __m256i high01 = _mm256_unpackhi_epi32(in[0], in[1]);
  const __m256i high23 = _mm256_unpackhi_epi32(in[2], in[3]);
  out[0] = _mm256_unpacklo_epi64(low01, low23);
  out[1] = _mm256_unpackhi_epi64(low01, low23);
  out[2] = _mm256_unpacklo_epi64(high01, high23);
  out[3] = _mm256_unpackhi_epi64(high01, high23);
}

}  // namespace synod::cpu::avx2
