// Products of F32, F16, BF16 and FP8 weights with F32 activations. The weights are widened exactly.

#ifdef __x86_64__
#include "backends/cpu/avx2/registers.h"
#include "backends/cpu/parts.h"

namespace synod::cpu::avx2 {
namespace {

// Columns at a time. Matrices of other widths take the portable path.
constexpr int kStep = 32;
// Columns that share a scale, in the format that has them.
constexpr int kScaleCols = 128;

// A format gives 16 weights as 16-bit words, and widens eight words to floats.
struct F16 {
  static constexpr int kBytes = 2;
  static constexpr bool kScaled = false;
  SYNOD_AVX2_INLINE static __m256i words(const std::byte* from) { return load256(from); }
  SYNOD_AVX2_INLINE static __m256 widen(__m128i bits) { return _mm256_cvtph_ps(bits); }
  SYNOD_AVX2_INLINE static void load(const std::byte* from, __m256 out[2]) {
    out[0] = widen(load128(from));
    out[1] = widen(load128(from + 16));
  }
};

struct BF16 : F16 {
  SYNOD_AVX2_INLINE static __m256 widen(__m128i bits) { return from_bf16(bits); }
  SYNOD_AVX2_INLINE static void load(const std::byte* from, __m256 out[2]) {
    // Both halves in one shuffle each: no more work than F16.
    const __m256i spread =
        _mm256_setr_epi8(-1, -1, 0, 1, -1, -1, 2, 3, -1, -1, 4, 5, -1, -1, 6, 7, -1, -1, 8, 9, -1,
                         -1, 10, 11, -1, -1, 12, 13, -1, -1, 14, 15);
#pragma GCC unroll 2
    for (int i = 0; i < 2; ++i) {
      const __m256i twice = _mm256_broadcastsi128_si256(load128(from + 16 * i));
      out[i] = _mm256_castsi256_ps(_mm256_shuffle_epi8(twice, spread));
    }
  }
};

// An E4M3 number with its exponent and mantissa moved into an F16's fields is that number over 256,
// subnormals included. (The two NaN codes, which no quantizer writes, read as ±480.)
struct Fp8 : F16 {
  static constexpr int kBytes = 1;
  static constexpr bool kScaled = true;
  SYNOD_AVX2_INLINE static __m256i words(const std::byte* from) {
    const __m256i shifted = _mm256_slli_epi16(_mm256_cvtepi8_epi16(load128(from)), 7);
    return _mm256_and_si256(shifted, _mm256_set1_epi16(static_cast<int16_t>(0xBF80)));
  }
  static float scale(const std::byte* scales, int64_t col) {
    return 256 * load_unaligned<float>(scales + col / kScaleCols * sizeof(float));
  }
};

struct F32 {
  static constexpr int kBytes = 4;
  static constexpr bool kScaled = false;
  SYNOD_AVX2_INLINE static void load(const std::byte* from, __m256 out[2]) {
    out[0] = _mm256_castsi256_ps(load256(from));
    out[1] = _mm256_castsi256_ps(load256(from + 32));
  }
};

// Bound by memory for one input: reads each weight once. Further inputs take the registers of some
// of the streams.
template <class W, int kInputs>
SYNOD_AVX2 void stream_rows(const quant::Matrix& w, const Product& product) {
  constexpr int kRows = kInputs <= 2 ? kStreams : kStreams / 2;
  const int64_t stretch = W::kScaled ? kScaleCols : w.cols;
  const float* x[kInputs];
  for (int m = 0; m < kInputs; ++m) x[m] = reinterpret_cast<const float*>(product.inputs[m]);
  const auto each = [](const auto& visit) SYNOD_AVX2 __attribute__((always_inline)) {
#pragma GCC unroll 16
    for (int i = 0; i < kRows * kInputs; ++i) visit(i / kInputs, i % kInputs);
  };

  for (int64_t first_row = 0; first_row < SpreadRows<kRows>::spacing(w); ++first_row) {
    const SpreadRows<kRows> rows(w, first_row);
    const std::byte* weights[kRows];
    const std::byte* scales[kRows];
#pragma GCC unroll 8
    for (int s = 0; s < kRows; ++s) {
      weights[s] = w.row(rows.index[s]);
      scales[s] = W::kScaled ? w.row_scales(rows.index[s]) : nullptr;
    }
    __m256 totals[kRows][kInputs];
    each([&](int s, int m) SYNOD_AVX2 { totals[s][m] = _mm256_setzero_ps(); });
    for (int64_t first = 0; first < w.cols; first += stretch) {
      __m256 sums[kRows][kInputs];
      each([&](int s, int m) SYNOD_AVX2 { sums[s][m] = _mm256_setzero_ps(); });
      const int64_t cols = std::min(stretch, w.cols - first);
      // FP8 becomes F16 in a pass of its own, since the conversion from memory needs no shuffle.
      [[maybe_unused]] __m256i halves[kRows][kScaleCols / 16];
      for (int64_t col = 0; W::kScaled && col < cols; col += kStep) {
#pragma GCC unroll 8
        for (int s = 0; s < kRows; ++s) {
          const std::byte* from = weights[s] + first + col;
          __builtin_prefetch(from + kStreamAhead);
          halves[s][col / 16] = Fp8::words(from);
          halves[s][col / 16 + 1] = Fp8::words(from + 16);
        }
      }
      for (int64_t col = 0; col < cols; col += kStep) {
#pragma GCC unroll 16
        for (int i = 0; i < 2 * kRows; ++i) {
          const int s = i % kRows;
          const int64_t at = col + i / kRows * 16;
          const std::byte* from = W::kScaled ? reinterpret_cast<std::byte*>(halves[s]) + 2 * at
                                             : weights[s] + at * W::kBytes;
          if (!W::kScaled && (i < kRows || W::kBytes == 4)) __builtin_prefetch(from + kStreamAhead);
          __m256 wide[2];
          W::load(from, wide);
#pragma GCC unroll 4
          for (int m = 0; m < kInputs; ++m) {
            sums[s][m] = _mm256_fmadd_ps(wide[0], _mm256_loadu_ps(x[m] + first + at), sums[s][m]);
            sums[s][m] =
                _mm256_fmadd_ps(wide[1], _mm256_loadu_ps(x[m] + first + at + 8), sums[s][m]);
          }
        }
      }
      each([&](int s, int m) SYNOD_AVX2 {
        float scale = 1;
        if constexpr (W::kScaled) scale = W::scale(scales[s], first);
        totals[s][m] = _mm256_fmadd_ps(sums[s][m], _mm256_set1_ps(scale), totals[s][m]);
      });
    }
    each([&](int s, int m) SYNOD_AVX2 {
      product.sums[m * product.stride + rows.index[s]] = lane_sum(totals[s][m]);
    });
  }
}

template <class W>
void stream(const quant::Matrix& w, const Product& product) {
  if (W::kScaled && product.count == 1 && __builtin_cpu_is("amd")) {
    return stream_fp8_by_bits(w, reinterpret_cast<const float*>(product.inputs[0]), product.sums);
  }
  with_size<kStreamInputs>(product.count, 0,
                           [&]<int kRows>(int) { stream_rows<W, kRows>(w, product); });
}

// Within each 128-bit half, word c of x[r] becomes word r of x[c].
SYNOD_AVX2_INLINE void transpose_words(__m256i x[8]) {
  __m256i pairs[8];
  __m256i quads[8];
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    pairs[i] = _mm256_unpacklo_epi16(x[2 * i], x[2 * i + 1]);
    pairs[i + 4] = _mm256_unpackhi_epi16(x[2 * i], x[2 * i + 1]);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    const int to = i / 2 * 4 + i % 2;
    quads[to] = _mm256_unpacklo_epi32(pairs[2 * i], pairs[2 * i + 1]);
    quads[to + 2] = _mm256_unpackhi_epi32(pairs[2 * i], pairs[2 * i + 1]);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    x[2 * i] = _mm256_unpacklo_epi64(quads[2 * i], quads[2 * i + 1]);
    x[2 * i + 1] = _mm256_unpackhi_epi64(quads[2 * i], quads[2 * i + 1]);
  }
}

template <class W>
SYNOD_AVX2 void unpack_words(const quant::Matrix& w, int64_t col, int cols, std::byte* panel) {
  for (int half = 0; half < 2; ++half) {
    const EightRows rows(w, half);
    float* out = reinterpret_cast<float*>(panel) + 8 * half;
    [[maybe_unused]] __m256 scales = {};
    for (int64_t at = col; at < col + cols; at += 16, out += 16 * kPanelRows) {
      if constexpr (W::kScaled) {
        if (at % kScaleCols == 0) {
          // Rows share a scale unless the view starts inside a tile.
          const std::byte* top = w.row_scales(rows.index[0]);
          scales = _mm256_set1_ps(W::scale(top, at));
          if (top != w.row_scales(rows.index[7])) {
            for (int r = 0; r < 8; ++r) scales[r] = W::scale(w.row_scales(rows.index[r]), at);
          }
        }
      }
      __m256i words[8];
#pragma GCC unroll 8
      for (int r = 0; r < 8; ++r) words[r] = W::words(rows.at[r] + at * W::kBytes);
      transpose_words(words);
#pragma GCC unroll 8
      for (int c = 0; c < 8; ++c) {
        const __m256 low = W::widen(_mm256_castsi256_si128(words[c]));
        const __m256 high = W::widen(_mm256_extracti128_si256(words[c], 1));
        _mm256_store_ps(out + c * kPanelRows, W::kScaled ? low * scales : low);
        _mm256_store_ps(out + (c + 8) * kPanelRows, W::kScaled ? high * scales : high);
      }
    }
  }
}

SYNOD_AVX2 void unpack_f32(const quant::Matrix& w, int64_t col, int cols, std::byte* panel) {
  for (int half = 0; half < 2; ++half) {
    const EightRows rows(w, half);
    float* out = reinterpret_cast<float*>(panel) + 8 * half;
    for (int c = 0; c < cols; c += 4) {
      __m256i columns[4];
      transpose_dwords(rows.at, (col + c) * F32::kBytes, columns);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) store256(out + (c + i) * kPanelRows, columns[i]);
    }
  }
}

}  // namespace

std::optional<MatrixKernels> float_kernels(const quant::Format& format, int64_t cols,
                                           const VectorKernels& vector) {
  const auto kernels = [&](auto stream_kernel, auto unpack_kernel) {
    // A panel is unpacked in half steps, which is enough for the vision tower's 4304 columns.
    const auto portable = [&] {
      return portable_kernels(instruction_sets().front(), format, cols, 1);
    };
    return MatrixKernels{.input = InputKind::f32,
                         .stream = cols % kStep == 0 ? stream_kernel : portable().stream,
                         .chunk = kFloatChunk,
                         .unpack = unpack_kernel,
                         .multiply = vector.multiply_panel};
  };
  if (cols % (kStep / 2) != 0) return std::nullopt;
  if (&format == &quant::kF32) return kernels(stream<F32>, unpack_f32);
  if (&format == &quant::kF16) return kernels(stream<F16>, unpack_words<F16>);
  if (&format == &quant::kBF16) return kernels(stream<BF16>, unpack_words<BF16>);
  if (&format == &quant::kFp8) return kernels(stream<Fp8>, unpack_words<Fp8>);
  return std::nullopt;
}

}  // namespace synod::cpu::avx2
#endif
