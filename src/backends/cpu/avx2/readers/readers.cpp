// The two uses of a Reader: to unpack a row for many inputs, and to multiply it by one.

#ifdef __x86_64__
#include <cstring>

#include "backends/cpu/avx2/readers/i_quants.h"
#include "backends/cpu/avx2/readers/iqk.h"
#include "backends/cpu/avx2/readers/k_quants.h"
#include "backends/cpu/avx2/readers/small_blocks.h"
#include "backends/cpu/avx2/readers/span_product.h"
#include "backends/cpu/avx2/readers/trellis.h"
#include "backends/cpu/code_formats.h"

namespace synod::cpu::avx2 {
namespace {

constexpr int kSpan = Int8Block::kValues;
constexpr int kGroups = Int8Block::kGroups;

template <class F>
struct Row {
  static constexpr int kHalves = 32 / F::kLayout.group;
  static constexpr int kSpanBytes = kSpan / F::kBlockWeights * F::kBlockBytes;
  static constexpr int kPlaneBytes = kSpan / F::kLayout.group * F::kLayout.plane_bytes;

  Row() = default;
  Row(const quant::Matrix& w, int64_t row)
      : blocks(reinterpret_cast<const uint8_t*>(w.row(row))),
        scales(reinterpret_cast<const uint8_t*>(w.scales) + row * w.scale_stride) {}

  Row from(uint64_t span) const {
    Row rest = *this;
    rest.blocks += span * kSpanBytes;
    rest.scales += span * kPlaneBytes;
    return rest;
  }

  const uint8_t* blocks;
  const uint8_t* scales;
};

// In the order of the columns.
template <int kHalves>
SYNOD_AVX2_INLINE void store_groups(float* out, const __m256 halves[2]) {
  if constexpr (kHalves == 1) {
    _mm256_storeu_ps(out, halves[0]);
  } else {
    const __m256 low = _mm256_unpacklo_ps(halves[0], halves[1]);
    const __m256 high = _mm256_unpackhi_ps(halves[0], halves[1]);
    _mm256_storeu_ps(out, _mm256_permute2f128_ps(low, high, 0x20));
    _mm256_storeu_ps(out + 8, _mm256_permute2f128_ps(low, high, 0x31));
  }
}

template <class F>
SYNOD_AVX2_INLINE void unpack_span(Row<F> row, float factor, Codes& __restrict out, int span) {
  constexpr int kHalves = Row<F>::kHalves;
  Reader<F> reader(row.blocks, row.scales);
  if constexpr (F::kLayout.has_factor) {
#pragma GCC unroll 2
    for (int half = 0; half < kHalves; ++half) {
      reader.scales[half] *= factor;
      reader.offsets[half] *= factor;
    }
  }
  store_groups<kHalves>(out.scales + span * kGroups * kHalves, reader.scales);
  store_groups<kHalves>(out.offsets + span * kGroups * kHalves, reader.offsets);
#pragma GCC unroll 8
  for (int g = 0; g < kGroups; ++g) store256(out.codes + span * kSpan + g * 32, reader.codes(g));
}

// A row of small blocks may end inside a span, which is then read from a padded copy.
template <class F>
SYNOD_AVX2 __attribute__((noinline)) void unpack_rest(Row<F> row, float factor, int cols,
                                                      Codes& out, int span) {
  constexpr int kGroup = F::kLayout.group;
  uint8_t padded[Row<F>::kSpanBytes + Row<F>::kPlaneBytes] = {};
  std::memcpy(padded, row.blocks, cols / F::kBlockWeights * F::kBlockBytes);
  std::copy_n(row.scales, cols / kGroup * F::kLayout.plane_bytes, padded + Row<F>::kSpanBytes);
  row.blocks = padded;
  row.scales = padded + Row<F>::kSpanBytes;
  Codes whole;
  unpack_span(row, factor, whole, 0);
  std::copy_n(whole.codes, cols, out.codes + span * kSpan);
  std::copy_n(whole.scales, cols / kGroup, out.scales + span * kSpan / kGroup);
  std::copy_n(whole.offsets, cols / kGroup, out.offsets + span * kSpan / kGroup);
}

template <class F>
SYNOD_AVX2 void unpack(const quant::Matrix& w, int64_t index, int64_t col, int cols, Codes& out) {
  Row<F> row = Row<F>(w, index).from(static_cast<uint64_t>(col) / kSpan);
  int span = 0;
  for (; cols >= kSpan; cols -= kSpan, ++span, row = row.from(1)) {
    unpack_span(row, w.factor, out, span);
  }
  if constexpr (F::kBlockWeights < kSpan) {
    if (cols > 0) unpack_rest(row, w.factor, cols, out, span);
  }
}

// One input, and a width of whole spans. Reads each weight once, and is bound by memory unless the
// codes come from a grid or a trellis. No pair of products saturates: see quantize.cpp.
template <class F>
SYNOD_AVX2 void stream(const quant::Matrix& w, const Product& product) {
  const auto* x = reinterpret_cast<const Int8Block*>(product.inputs[0]);
  const int64_t spans = w.cols / kSpan;
  for (int64_t first = 0; first < SpreadRows<kStreams>::spacing(w); ++first) {
    const SpreadRows<kStreams> spread(w, first);
    Row<F> rows[kStreams];
    __m256 sums[kStreams] = {};
    for (int s = 0; s < kStreams; ++s) rows[s] = Row<F>(w, spread.index[s]);
    for (int64_t span = 0; span < spans; ++span) {
#pragma GCC unroll 1
      for (int s = 0; s < kStreams; ++s) {
        const Row<F> row = rows[s].from(span);
#pragma GCC unroll 4
        for (int line = 0; line < Row<F>::kSpanBytes; line += kCacheLine) {
          __builtin_prefetch(row.blocks + kStreamAhead + line);
        }
        if constexpr (Row<F>::kPlaneBytes > 0) __builtin_prefetch(row.scales + kStreamAhead / 2);
        sums[s] = add_span(Reader<F>(row.blocks, row.scales), x[span], sums[s]);
      }
    }
    for (int s = 0; s < kStreams; ++s) product.sums[spread.index[s]] = lane_sum(sums[s]) * w.factor;
  }
}

// The same where arithmetic is the bound. One stream is then enough, and takes fewer instructions.
template <class F>
SYNOD_AVX2 void stream_in_turn(const quant::Matrix& w, const Product& product) {
  const auto* first = reinterpret_cast<const Int8Block*>(product.inputs[0]);
  const Int8Block* end = first + w.cols / kSpan;
  const int64_t lead = ceil_div(2 * kStreamAhead, w.format->row_bytes(w.cols));
  for (int64_t index = 0; index < w.rows; ++index) {
    const int64_t later = index + lead;
    const std::byte* ahead =
        later >= w.rows && product.next ? product.next->row(later - w.rows) : w.row(later);
    Row<F> row(w, index);
    __m256 sum = _mm256_setzero_ps();
    for (const Int8Block* x = first; x < end; ++x, row = row.from(1), ahead += Row<F>::kSpanBytes) {
      __builtin_prefetch(ahead);
      if constexpr (Row<F>::kSpanBytes > kCacheLine) __builtin_prefetch(ahead + kCacheLine);
      sum = add_span(Reader<F>(row.blocks, row.scales), *x, sum);
    }
    product.sums[index] = lane_sum(sum) * w.factor;
  }
}

template <class F>
constexpr auto stream_for() {
  if constexpr (HasGrid<F>)
    return stream_in_turn<F>;
  else
    return stream<F>;
}

template <class F>
constexpr CodeFormat kCodes = {.unpack = unpack<F>,
                               .scale_cols = F::kLayout.group,
                               .largest_code = Reader<F>::kTop,
                               .stream = stream_for<F>(),
                               .stream_input = input_for<F>()};

}  // namespace

const CodeFormat* codes_of(const quant::Format& format) {
  const CodeFormat* found = nullptr;
  quant::visit_format(quant::OctetFormats{}, format, [&]<class F>(F) {
    if constexpr (requires { Reader<F>::kTop; }) found = &kCodes<F>;
  });
  return found ? found : portable_codes(format);
}

}  // namespace synod::cpu::avx2
#endif
