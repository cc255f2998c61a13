// NEON's matrix instruction, which multiplies eight columns of two weight rows by two inputs.
// A block of two rows by two inputs takes 28 instructions, where dot products take 44.

#ifdef __aarch64__
#include <arm_neon.h>

#include "backends/cpu/integer/prelude.h"

// clang-format off
HWY_PUSH_ATTRIBUTES("arch=armv8.2-a+dotprod+i8mm")
#include "backends/cpu/sets/neon-inl.h"
#include "backends/cpu/integer/inputs-inl.h"
#include "backends/cpu/integer/weights-inl.h"
#include "backends/cpu/integer/products-inl.h"
#include "backends/cpu/integer/packed-inl.h"
// clang-format on

namespace synod::cpu {
namespace {

// A block of two rows, or of two inputs.
struct Pair {
  Pair() = default;
  SYNOD_INLINE Pair(const Ints a[kSteps], const Ints b[kSteps]) {
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) {
      Ints groups[4] = {a[2 * k], a[2 * k + 1], b[2 * k], b[2 * k + 1]};
      transpose_fours(groups);
#pragma GCC unroll 4
      for (int g = 0; g < kLanes; ++g) octets[g][k] = as<int8x16_t>(groups[g]);
    }
  }

  int8x16_t octets[kLanes][4];  // for each group, eight columns of the one and then of the other
  Floats scales[kLanes];        // lane 2 * row + input has that row's, or that input's
};

// [block, pair of inputs]
const Pair* pack_pairs(const Product& product, int64_t blocks) {
  const int64_t pairs = ceil_div(product.count, 2);
  Packed& packed = packed_inputs();
  const bool ready = packed.holds(product, blocks * pairs * sizeof(Pair));
  auto* const all = reinterpret_cast<Pair*>(packed.memory.data());
  for (int p = 0; !ready && p < pairs; ++p) {
    const auto* a = reinterpret_cast<const LaneBlock*>(input_of(product, 2 * p));
    const auto* b = reinterpret_cast<const LaneBlock*>(input_of(product, 2 * p + 1));
    for (int64_t block = 0; block < blocks; ++block, ++a, ++b) {
      Pair& out = all[block * pairs + p] = Pair(a->values, b->values);
      for (int g = 0; g < kLanes; ++g) {
        out.scales[g] = Floats{a->scales[g], b->scales[g], a->scales[g], b->scales[g]};
      }
    }
  }
  return all;
}

// Streams s and s + 1 of a source, times some pairs of inputs.
template <class Source>
SYNOD_INLINE void add_pairs(const Source& source, int s, int64_t block, int groups, const Pair* x,
                            int pairs, Floats* totals) {
  typename Source::Block a;
  typename Source::Block b;
  source.decode(s, block, groups, a);
  source.decode(s + 1, block, groups, b);
  Pair w(a.codes, b.codes);
#pragma GCC unroll 4
  for (int g = 0; g < kLanes; ++g) {
    w.scales[g] = Floats{a.scales[g], a.scales[g], b.scales[g], b.scales[g]};
  }
  for (int p = 0; p < pairs; ++p) {
    Floats total = totals[p];
#pragma GCC unroll 4
    for (int g = 0; g < kLanes; ++g) {
      int32x4_t sum = {};
#pragma GCC unroll 4
      for (int k = 0; k < 4; ++k) sum = vmmlaq_s32(sum, w.octets[g][k], x[p].octets[g][k]);
      total += to_floats(as<Ints>(sum)) * (w.scales[g] * x[p].scales[g]);
    }
    totals[p] = total;
  }
}

template <class W>
void multiply_pairs(const quant::Matrix& w, const Product& product) {
  constexpr int kRows = 8, kMostPairs = 32;
  const int64_t blocks = ceil_div(w.cols, kBlockCols);
  const auto all_pairs = static_cast<int>(ceil_div(product.count, 2));
  const Pair* x = pack_pairs(product, blocks);
  StoredWeights<W> source(w, product);
  for (int first = 0; first < all_pairs; first += kMostPairs) {
    const int pairs = std::min(kMostPairs, all_pairs - first);
    for (int64_t row = 0; row < w.rows; row += kRows) {
      for (int s = 0; s < kRows; ++s) source.open(s, std::min(row + s, w.rows - 1));
      Lookahead ahead = rows_after(w, first + pairs < all_pairs ? &w : product.next, row, kRows);
      ahead.pace(blocks * kRows / 2);
      Floats totals[kRows / 2][kMostPairs] = {};
      for (int64_t block = 0; block < blocks; ++block) {
        const auto groups = static_cast<int>(w.cols / kGroup - block * kLanes);
        const Pair* inputs = x + block * all_pairs + first;
        for (int s = 0; s < kRows; s += 2) {
          ahead.advance();
          if (groups >= kLanes) {
            add_pairs(source, s, block, kLanes, inputs, pairs, totals[s / 2]);
          } else {
            add_pairs(source, s, block, groups, inputs, pairs, totals[s / 2]);
          }
        }
      }
      for (int m = 0; m < 2 * pairs && 2 * first + m < product.count; ++m) {
        float* sums = product.sums + (2 * first + m) * product.stride + row;
        for (int s = 0; s < kRows; ++s) sums[s] = totals[s / 2][m / 2][s % 2 * 2 + m % 2];
      }
    }
  }
}

std::optional<MatrixKernels> pair_kernels(const quant::Format& format, const CodeFormat*, int64_t,
                                          int inputs) {
  if (inputs <= kStreamInputs) return std::nullopt;
  return for_stored(format, []<class W>() {
    return MatrixKernels{.input = W::kInput, .stream = multiply_pairs<W>};
  });
}

}  // namespace
}  // namespace synod::cpu
HWY_POP_ATTRIBUTES

synod::cpu::TileKernels synod::cpu::sets::i8mm() { return pair_kernels; }
#endif
