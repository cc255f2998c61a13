// Products of 4- and 8-bit weights, in groups of 32 with a 16-bit scale, with 8-bit activations.
//
// The weights' codes are made unsigned, as the u8 x i8 instruction requires, and each group of
// activations brings the offset that cancels the bias. No sum can saturate: see quantize.cpp for
// bytes; for nibbles a 16-bit lane gathers 16 products of at most 15 * 127, offset included.

#ifdef __x86_64__
#include "backends/cpu/avx2/registers.h"
#include "backends/cpu/parts.h"

namespace synod::cpu::avx2 {
namespace {

constexpr int kGroup = Int8Block::kGroup;
constexpr int kGroups = Int8Block::kGroups;

// Where a format keeps a group's codes and scale.
struct Q4_0 {
  static constexpr InputKind kInput = InputKind::int8_for_nibbles;
  static constexpr int kBits = 4, kBytes = 18, kCodesAt = 2, kScaleStep = 18;
  static const std::byte* scales(const quant::Matrix& w, int64_t row) { return w.row(row); }
  SYNOD_AVX2_INLINE static __m256 widen(__m128i scales) { return _mm256_cvtph_ps(scales); }
};

struct Q8_0 : Q4_0 {
  static constexpr InputKind kInput = InputKind::int8_for_bytes;
  static constexpr int kBits = 8, kBytes = 34, kScaleStep = 34;
};

// With its activations split into even and odd columns, its nibbles lie as Q4_0's do.
struct Int4 {
  static constexpr InputKind kInput = InputKind::int8_for_split_nibbles;
  static constexpr int kBits = 4, kBytes = 16, kCodesAt = 0, kScaleStep = 2;
  static const std::byte* scales(const quant::Matrix& w, int64_t row) {
    return w.scales + row * w.scale_stride;
  }
  SYNOD_AVX2_INLINE static __m256 widen(__m128i scales) { return from_bf16(scales); }
};

SYNOD_AVX2_INLINE __m256i add_pairs(__m256i words) {
  return _mm256_madd_epi16(words, _mm256_set1_epi16(1));
}

// A group's 32 codes, unsigned.
template <class W>
SYNOD_AVX2_INLINE __m256i load_codes(const std::byte* group) {
  if constexpr (W::kBits == 8) {
    return _mm256_xor_si256(load256(group + W::kCodesAt), _mm256_set1_epi8(-128));
  } else {
    const __m256i twice = _mm256_broadcastsi128_si256(load128(group + W::kCodesAt));
    const __m256i shifted = _mm256_srlv_epi64(twice, _mm256_setr_epi64x(0, 0, 4, 4));
    return _mm256_and_si256(shifted, _mm256_set1_epi8(15));
  }
}

// The scales of kCount groups in a row, then zeros.
template <class W, int kCount>
SYNOD_AVX2_INLINE __m256 load_scales(const std::byte* first) {
  if constexpr (W::kScaleStep == 2 && kCount == kGroups) return W::widen(load128(first));
  __v8hi bits = {};
#pragma GCC unroll 8
  for (int g = 0; g < kCount; ++g) bits[g] = load_unaligned<int16_t>(first + g * W::kScaleStep);
  return W::widen(reinterpret_cast<__m128i>(bits));
}

// Adds the products of the first kCount groups of x to three running sums.
template <class W, int kCount>
SYNOD_AVX2_INLINE void stream_block(const std::byte* codes, const std::byte* scales,
                                    const Int8Block& x, __m256 sums[3]) {
#pragma GCC unroll 8
  for (int line = 0; line < kCount * W::kBytes; line += kCacheLine) {
    __builtin_prefetch(codes + line + kStreamAhead);
  }
  if constexpr (W::kCodesAt == 0) __builtin_prefetch(scales + kStreamAhead / 4);

  // Past the row's end, x holds leftovers.
  const __m256 both =
      _mm256_blend_ps(_mm256_setzero_ps(),
                      load_scales<W, kCount>(scales) * _mm256_load_ps(x.scales), (1 << kCount) - 1);
  const __m256i offsets = W::kBits == 8 ? load256(x.offsets) : add_pairs(load256(x.offsets));
  sums[2] = _mm256_fmadd_ps(both, _mm256_cvtepi32_ps(offsets), sums[2]);
  // Through memory, because a broadcast from there needs no arithmetic unit.
  alignas(32) float factors[kGroups];
  _mm256_store_ps(factors, both);
  asm("" : "+m"(factors));
#pragma GCC unroll 8
  for (int g = 0; g < kCount; ++g) {
    const __m256i words =
        _mm256_maddubs_epi16(load_codes<W>(codes + g * W::kBytes), load256(x.values + g * kGroup));
    sums[g % 2] = _mm256_fmadd_ps(_mm256_cvtepi32_ps(add_pairs(words)),
                                  _mm256_broadcast_ss(factors + g), sums[g % 2]);
  }
}

// One input. Bound by memory: reads each weight once, in order.
template <class W>
SYNOD_AVX2 void stream(const quant::Matrix& w, const Product& product) {
  const int64_t blocks = w.cols / Int8Block::kValues;
  const auto rest = static_cast<int>(w.cols % Int8Block::kValues / kGroup);
  for (int64_t row = 0; row < w.rows; ++row) {
    const std::byte* codes = w.row(row);
    const std::byte* scales = W::scales(w, row);
    const auto* x = reinterpret_cast<const Int8Block*>(product.inputs[0]);
    __m256 sums[3] = {};
    for (const Int8Block* end = x + blocks; x < end; ++x) {
      stream_block<W, kGroups>(codes, scales, *x, sums);
      codes += kGroups * W::kBytes;
      scales += kGroups * W::kScaleStep;
    }
    switch (rest) {
      case 1:
        stream_block<W, 1>(codes, scales, *x, sums);
        break;
      case 2:
        stream_block<W, 2>(codes, scales, *x, sums);
        break;
      case 3:
        stream_block<W, 3>(codes, scales, *x, sums);
        break;
      case 4:
        stream_block<W, 4>(codes, scales, *x, sums);
        break;
      case 5:
        stream_block<W, 5>(codes, scales, *x, sums);
        break;
      case 6:
        stream_block<W, 6>(codes, scales, *x, sums);
        break;
      case 7:
        stream_block<W, 7>(codes, scales, *x, sums);
        break;
      default:
        break;
    }
    product.sums[row] = lane_sum(sums[0] + sums[1] + sums[2]);
  }
}

// One group of a panel. A lane of codes[step][half] holds four adjacent codes of one weight row.
struct PanelGroup {
  __m256i codes[kGroup / 4][2];
  __m256 scales[2];
};

constexpr int kChunk = 512;
static_assert(kChunk / kGroup * sizeof(PanelGroup) <= kPanelBytes);

template <class W>
SYNOD_AVX2 void unpack(const quant::Matrix& w, int64_t col, int cols, std::byte* panel) {
  auto* out = reinterpret_cast<PanelGroup*>(panel);
  const int64_t first = col / kGroup;
  const int groups = cols / kGroup;
  alignas(16) uint16_t scales[kChunk / kGroup][kPanelRows];
  for (int half = 0; half < 2; ++half) {
    const EightRows rows(w, half);
    for (int g = 0; g < groups; ++g) {
      const int64_t at = (first + g) * W::kBytes + W::kCodesAt;
      __m256i low[4];
      __m256i high[4];
      transpose_dwords(rows, at, low);
      if constexpr (W::kBits == 8) transpose_dwords(rows, at + 16, high);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        if constexpr (W::kBits == 8) {
          out[g].codes[i][half] = _mm256_xor_si256(low[i], _mm256_set1_epi8(-128));
          out[g].codes[i + 4][half] = _mm256_xor_si256(high[i], _mm256_set1_epi8(-128));
        } else {
          const __m256i nibble = _mm256_set1_epi8(15);
          out[g].codes[i][half] = _mm256_and_si256(low[i], nibble);
          out[g].codes[i + 4][half] = _mm256_and_si256(_mm256_srli_epi16(low[i], 4), nibble);
        }
      }
    }
    for (int r = 0; r < 8; ++r) {
      const std::byte* from = W::scales(w, rows.index[r]) + first * W::kScaleStep;
#pragma GCC unroll 8
      for (int g = 0; g < groups; ++g) {
        scales[g][half * 8 + r] = load_unaligned<uint16_t>(from + g * W::kScaleStep);
      }
    }
  }
  for (int g = 0; g < groups; ++g) {
    out[g].scales[0] = W::widen(load128(scales[g]));
    out[g].scales[1] = W::widen(load128(scales[g] + 8));
  }
}

SYNOD_AVX2_INLINE __m256i splat_dword(const void* from) {
  return _mm256_set1_epi32(load_unaligned<int32_t>(from));
}

// Adds one group's products for kRows inputs to `totals`.
template <int kBits, int kRows>
SYNOD_AVX2_INLINE void multiply_group(const PanelGroup& w, const Int8Block* const x[kRows],
                                      int64_t group, __m256 totals[kRows][2]) {
  __m256i sums[kRows][2];
#pragma GCC unroll 4
  for (int m = 0; m < kRows; ++m) sums[m][0] = sums[m][1] = splat_dword(x[m]->offsets + group);
#pragma GCC unroll 8
  for (int step = 0; step < kGroup / 4; ++step) {
    __m256i codes[2] = {w.codes[step][0], w.codes[step][1]};
    asm("" : "+x"(codes[0]), "+x"(codes[1]));
#pragma GCC unroll 4
    for (int m = 0; m < kRows; ++m) {
      const __m256i four = splat_dword(x[m]->values + group * kGroup + 4 * step);
#pragma GCC unroll 2
      for (int half = 0; half < 2; ++half) {
        const __m256i words = _mm256_maddubs_epi16(codes[half], four);
        sums[m][half] = kBits == 4 ? _mm256_add_epi16(sums[m][half], words)
                                   : _mm256_add_epi32(sums[m][half], add_pairs(words));
        // Keeps the compiler from regrouping the additions, which spills registers.
        asm volatile("" : "+x"(sums[m][half]));
      }
    }
  }
#pragma GCC unroll 4
  for (int m = 0; m < kRows; ++m) {
    const __m256 scale = _mm256_broadcast_ss(x[m]->scales + group);
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
      const __m256 sum = _mm256_cvtepi32_ps(kBits == 4 ? add_pairs(sums[m][half]) : sums[m][half]);
      totals[m][half] = _mm256_fmadd_ps(sum, scale * w.scales[half], totals[m][half]);
    }
  }
}

// Bound by arithmetic: 256 multiply-adds take 20 vector instructions with nibbles, and 27 with
// bytes, 16 of which need the integer multipliers.
template <int kBits>
void multiply(const std::byte* panel, int64_t col, int cols, const Product& product,
              Lookahead ahead) {
  constexpr int kMostRows = 4;
  const auto* groups = reinterpret_cast<const PanelGroup*>(panel);
  const int64_t count = cols / kGroup;
  ahead.pace(ceil_div(product.count, kMostRows) * count);
  in_even_parts<kMostRows>(product.count, [&]<int kRows>(int first) SYNOD_AVX2 {
    Lookahead next = ahead;
    const Int8Block* x[kRows];
    __m256 totals[kRows][2];
    float* sums = product.sums + first * product.stride;
#pragma GCC unroll 4
    for (int m = 0; m < kRows; ++m) {
      x[m] =
          reinterpret_cast<const Int8Block*>(product.inputs[first + m]) + col / Int8Block::kValues;
      totals[m][0] = _mm256_loadu_ps(sums + m * product.stride);
      totals[m][1] = _mm256_loadu_ps(sums + m * product.stride + 8);
    }
    for (const PanelGroup *w = groups, *end = groups + count; w < end;) {
      const int64_t in_block = std::min<int64_t>(kGroups, end - w);
      for (int64_t group = 0; group < in_block; ++group, ++w) {
        next.advance();
        multiply_group<kBits, kRows>(*w, x, group, totals);
      }
#pragma GCC unroll 4
      for (int m = 0; m < kRows; ++m) ++x[m];
    }
#pragma GCC unroll 4
    for (int m = 0; m < kRows; ++m) {
      _mm256_storeu_ps(sums + m * product.stride, totals[m][0]);
      _mm256_storeu_ps(sums + m * product.stride + 8, totals[m][1]);
    }
    ahead = next;
  });
}

template <class W>
MatrixKernels kernels() {
  return {.input = W::kInput,
          .stream_rows = 1,
          .stream = stream<W>,
          .chunk = kChunk,
          .unpack = unpack<W>,
          .multiply = multiply<W::kBits>};
}

SYNOD_AVX2 void burn(int64_t rounds) {
  __m256i sums[8] = {};
  __m256i x = _mm256_set1_epi8(1);
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 8
    for (__m256i& sum : sums) {
      sum = _mm256_add_epi32(sum, add_pairs(_mm256_maddubs_epi16(x, x)));
      asm volatile("" : "+x"(sum), "+x"(x));
    }
  }
}

}  // namespace

std::optional<MatrixKernels> int8_kernels(const quant::Format& format) {
  if (&format == &quant::kQ4_0) return kernels<Q4_0>();
  if (&format == &quant::kQ8_0) return kernels<Q8_0>();
  if (&format == &quant::kInt4) return kernels<Int4>();
  return std::nullopt;
}

double burn_int8(int64_t rounds) {
  burn(rounds);
  return static_cast<double>(rounds * 8 * 32);
}

}  // namespace synod::cpu::avx2
#endif
