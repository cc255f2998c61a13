// One input times FP8 weights, with no conversion instruction.
//
// An E4M3 number with its exponent and mantissa moved into an F32's fields is that number times
// 2^-120, exactly, and a shift and a mask do that. The input is multiplied by 2^64 first, so that
// the products keep their precision. FP8's subnormals become F32's, which AMD's processors multiply
// at nearly full speed and Intel's do not: those convert through F16 instead.

#ifdef __x86_64__
#include "backends/cpu/avx2/registers.h"

namespace synod::cpu::avx2 {
namespace {

constexpr int kStep = 32;
constexpr int kScaleCols = 128;
constexpr int kSpanCols = 8192;  // the widest that the large models have, but for dense layers

// Lane d of out[j] becomes x[4d + j] of each 32, which is where the weights' bytes end up.
SYNOD_AVX2_INLINE void deal_out(const float* x, int64_t cols, __m256* out) {
  const std::byte* fours[8];
  for (int64_t d = 0; d < 8; ++d) fours[d] = reinterpret_cast<const std::byte*>(x + 4 * d);
  for (int64_t col = 0; col < cols; col += kStep, out += 4) {
    __m256i dealt[4];
    transpose_dwords(fours, col * static_cast<int64_t>(sizeof(float)), dealt);
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) out[j] = _mm256_castsi256_ps(dealt[j]) * 0x1p64F;
  }
}

// Adds the products of the top two bytes of each lane of `codes`.
SYNOD_AVX2_INLINE __m256 add_top_bytes(__m256i codes, const __m256 x[2], __m256 sum) {
  const __m256i fields = _mm256_set1_epi32(static_cast<int32_t>(0x87F00000));
  const __m256i lower = _mm256_maddubs_epi16(_mm256_set1_epi16(16), codes) & fields;
  const __m256i upper = _mm256_srai_epi16(codes, 4) & fields;
  sum = _mm256_fmadd_ps(_mm256_castsi256_ps(lower), x[0], sum);
  return _mm256_fmadd_ps(_mm256_castsi256_ps(upper), x[1], sum);
}

// Adds the products of a matrix of at most kSpanCols columns to `out`.
SYNOD_AVX2 void add_span(const quant::Matrix& w, const __m256* x, float* out) {
  for (int64_t first_row = 0; first_row < SpreadRows<kStreams>::spacing(w); ++first_row) {
    const SpreadRows<kStreams> rows(w, first_row);
    const std::byte* weights[kStreams];
    const std::byte* scales[kStreams];
    __m256 totals[kStreams];
#pragma GCC unroll 8
    for (int s = 0; s < kStreams; ++s) {
      weights[s] = w.row(rows.index[s]);
      scales[s] = w.row_scales(rows.index[s]);
      totals[s] = _mm256_setzero_ps();
    }
    for (int64_t first = 0; first < w.cols; first += kScaleCols) {
      __m256 sums[kStreams] = {};
      for (int64_t col = first; col < std::min(first + kScaleCols, w.cols); col += kStep) {
#pragma GCC unroll 8
        for (int s = 0; s < kStreams; ++s) {
          __builtin_prefetch(weights[s] + col + kStreamAhead);
          const __m256i codes = load256(weights[s] + col);
          sums[s] = add_top_bytes(_mm256_slli_epi32(codes, 16), x + (col >> 3), sums[s]);
          sums[s] = add_top_bytes(codes, x + (col >> 3) + 2, sums[s]);
        }
      }
#pragma GCC unroll 8
      for (int s = 0; s < kStreams; ++s) {
        const auto scale = load_unaligned<float>(scales[s] + first / kScaleCols * sizeof(float));
        totals[s] = _mm256_fmadd_ps(sums[s], _mm256_set1_ps(scale), totals[s]);
      }
    }
#pragma GCC unroll 8
    for (int s = 0; s < kStreams; ++s) {
      if (first_row + s * SpreadRows<kStreams>::spacing(w) >= w.rows) break;
      out[rows.index[s]] += lane_sum(totals[s]) * 0x1p56F;
    }
  }
}

SYNOD_AVX2 void stream(const quant::Matrix& w, const float* x, float* out) {
  __m256 dealt[kSpanCols / 8];
  std::fill_n(out, w.rows, 0.0F);
  for (int64_t col = 0; col < w.cols; col += kSpanCols) {
    const int64_t cols = std::min<int64_t>(kSpanCols, w.cols - col);
    deal_out(x + col, cols, dealt);
    add_span(w.col_range(col, cols), dealt, out);
  }
}

}  // namespace

void stream_fp8_by_bits(const quant::Matrix& w, const float* x, float* out) { stream(w, x, out); }

}  // namespace synod::cpu::avx2
#endif
