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

// The scales of kCount groups in a row, then zeros.
template <class W, int kCount>
SYNOD_AVX2_INLINE __m256 load_scales(const std::byte* first) {
  if constexpr (kCount == kGroups && W::kScaleStep == 2) return W::widen(load128(first));
  if constexpr (kCount == kGroups && W::kScaleStep == 18) {
    // Dword i of the i-th 32 bytes has scale 2i in its low word, and dword i + 4 the next in its
    // high.
    const __m256i both = _mm256_blend_epi32(
        _mm256_blend_epi32(load256(first), load256(first + 32), 0x22),
        _mm256_blend_epi32(load256(first + 64), load256(first + 96), 0x88), 0xCC);
    return W::widen(
        _mm_blend_epi16(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1), 0xAA));
  }
  __v8hi bits = {};
#pragma GCC unroll 8
  for (int g = 0; g < kCount; ++g) bits[g] = load_unaligned<int16_t>(first + g * W::kScaleStep);
  return W::widen(reinterpret_cast<__m128i>(bits));
}

// Nibbles' products are gathered in 16 bits, and bytes' in 32.
template <class W>
SYNOD_AVX2_INLINE __m256i add(__m256i a, __m256i b) {
  return W::kBits == 4 ? _mm256_add_epi16(a, b) : _mm256_add_epi32(a, b);
}

SYNOD_AVX2_INLINE __m256i byte_products(const std::byte* codes, const int8_t* x) {
  return add_pairs(_mm256_maddubs_epi16(load256(codes) ^ _mm256_set1_epi8(-128), load256(x)));
}

// The exact sums of products of the first kCount groups, one in each lane. Each step halves the
// lanes that a group has, so that one conversion and one scaling serve all eight.
template <class W, int kCount>
SYNOD_AVX2_INLINE __m256i group_sums(const std::byte* codes, const Int8Block& x) {
  const auto group = [&](int g) {
    return codes + std::min(g, kCount - 1) * W::kBytes + W::kCodesAt;
  };
  __m256i pairs[4];  // groups g and g + 4
#pragma GCC unroll 4
  for (int g = 0; g < 4; ++g) {
    if constexpr (W::kBits == 4) {
      const __m256i both = _mm256_set_m128i(load128(group(g + 4)), load128(group(g)));
      const __m256i nibble = _mm256_set1_epi8(15);
      pairs[g] = add<W>(
          _mm256_maddubs_epi16(both & nibble, load256(x.values + Int8Block::place(true, g, 0))),
          _mm256_maddubs_epi16(_mm256_srli_epi16(both, 4) & nibble,
                               load256(x.values + Int8Block::place(true, g, 1))));
    } else {
      const __m256i low = byte_products(group(g), x.values + g * kGroup);
      const __m256i high =
          g + 4 < kCount ? byte_products(group(g + 4), x.values + (g + 4) * kGroup) : low;
      pairs[g] =
          add<W>(_mm256_blend_epi32(low, high, 0xF0), _mm256_permute2x128_si256(low, high, 0x21));
    }
  }
  const __m256i first =
      add<W>(_mm256_unpacklo_epi32(pairs[0], pairs[1]), _mm256_unpackhi_epi32(pairs[0], pairs[1]));
  const __m256i second =
      add<W>(_mm256_unpacklo_epi32(pairs[2], pairs[3]), _mm256_unpackhi_epi32(pairs[2], pairs[3]));
  const __m256i all = add<W>(add<W>(_mm256_unpacklo_epi64(first, second), load256(x.offsets)),
                             _mm256_unpackhi_epi64(first, second));
  return W::kBits == 4 ? add_pairs(all) : all;
}

// Adds the products of one row's first kCount groups in a block to a sum for each input. The
// compiler decodes the weights once for all of them.
template <class W, int kCount, int kInputs>
SYNOD_AVX2_INLINE void stream_block(const std::byte* codes, const std::byte* scales,
                                    const Int8Block* const x[kInputs], int64_t block,
                                    __m256 sums[kInputs]) {
  codes += block * kGroups * W::kBytes;
  scales = W::kCodesAt > 0 ? codes : scales + block * kGroups * W::kScaleStep;
#pragma GCC unroll 8
  for (int line = 0; line < kCount * W::kBytes; line += kCacheLine) {
    __builtin_prefetch(codes + line + kStreamAhead);
  }
  if constexpr (W::kCodesAt == 0) __builtin_prefetch(scales + kStreamAhead / 2);
  const __m256 weight_scales = load_scales<W, kCount>(scales);
#pragma GCC unroll 4
  for (int m = 0; m < kInputs; ++m) {
    // Past the row's end, x holds leftovers.
    const __m256 both = _mm256_blend_ps(
        _mm256_setzero_ps(), weight_scales * _mm256_load_ps(x[m][block].scales), (1 << kCount) - 1);
    sums[m] = _mm256_fmadd_ps(_mm256_cvtepi32_ps(group_sums<W, kCount>(codes, x[m][block])), both,
                              sums[m]);
  }
}

// The products of a row's last block, when that is not whole.
template <class W>
SYNOD_AVX2 __attribute__((noinline)) void stream_rest(int groups, const std::byte* codes,
                                                      const std::byte* scales, const Int8Block* x,
                                                      int64_t block, __m256* sum) {
  with_size<kGroups - 1>(groups, 0, [&]<int kCount>(int) SYNOD_AVX2 {
    stream_block<W, kCount, 1>(codes, scales, &x, block, sum);
  });
}

// Bound by memory for one input: reads each weight once.
template <class W, int kInputs>
SYNOD_AVX2 void stream_rows(const quant::Matrix& w, const Product& product) {
  const int64_t blocks = w.cols / Int8Block::kValues;
  const auto rest = static_cast<int>(w.cols % Int8Block::kValues / kGroup);
  const Int8Block* x[kInputs];
  for (int m = 0; m < kInputs; ++m) x[m] = reinterpret_cast<const Int8Block*>(product.inputs[m]);
  for (int64_t first = 0; first < SpreadRows<kStreams>::spacing(w); ++first) {
    const SpreadRows<kStreams> rows(w, first);
    const std::byte* codes[kStreams];
    const std::byte* scales[kStreams];
    __m256 sums[kStreams][kInputs];
#pragma GCC unroll 8
    for (int s = 0; s < kStreams; ++s) {
      codes[s] = w.row(rows.index[s]);
      scales[s] = W::scales(w, rows.index[s]);
#pragma GCC unroll 4
      for (__m256& sum : sums[s]) sum = _mm256_setzero_ps();
    }
    for (int64_t block = 0; block < blocks; ++block) {
      for (int s = 0; s < kStreams; ++s)
        stream_block<W, kGroups, kInputs>(codes[s], scales[s], x, block, sums[s]);
    }
    for (int s = 0; s < kStreams; ++s) {
      for (int m = 0; m < kInputs; ++m) {
        if (rest > 0) stream_rest<W>(rest, codes[s], scales[s], x[m], blocks, &sums[s][m]);
        product.sums[m * product.stride + rows.index[s]] = lane_sum(sums[s][m]);
      }
    }
  }
}

template <class W>
void stream(const quant::Matrix& w, const Product& product) {
  with_size<kStreamInputs>(product.count, 0,
                           [&]<int kInputs>(int) { stream_rows<W, kInputs>(w, product); });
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
      transpose_dwords(rows.at, at, low);
      if constexpr (W::kBits == 8) transpose_dwords(rows.at, at + 16, high);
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

// As a float, since AMD's integer broadcast takes an arithmetic unit as well as a load.
SYNOD_AVX2_INLINE __m256i splat_dword(const void* from) {
  return _mm256_castps_si256(_mm256_broadcast_ss(static_cast<const float*>(from)));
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
      const __m256i four = splat_dword(x[m]->values + Int8Block::place(kBits == 4, group, 0) +
                                       Int8Block::place(kBits == 4, 0, step / 4) + step % 4 * 4);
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
