#include "backends/cpu/encoder/tall_product.h"

#include "backends/cpu/linear_output.h"
#include "ops/host_backend.h"

namespace synod::cpu {
namespace {

constexpr int64_t kStrip = RunAttentionTask::kStrip;
constexpr int64_t kFewestRows = 96;
// A block's sums and a chunk of its inputs stay in the second-level cache together.
constexpr int64_t kBlockStrips = 43;
constexpr int64_t kBlockCols = int64_t{6} * kPanelRows;
constexpr int64_t kChunk = kFloatChunk;
constexpr int64_t kPanelSums = kBlockStrips * kStrip * kPanelRows;

// [chunks, strips, columns of the chunk, kStrip]. The last row stands in for those past it.
void pack_strip(Tensor x, int64_t strip, float* packed) {
  const int64_t strips = ceil_div(x.rows, kStrip);
  const float* rows[kStrip];
  for (int m = 0; m < kStrip; ++m) rows[m] = host::row(x, std::min(strip * kStrip + m, x.rows - 1));
  for (int64_t col = 0; col < x.cols; col += kChunk) {
    const int64_t depth = std::min(kChunk, x.cols - col);
    float* to = packed + (col * strips + strip * depth) * kStrip;
    for (int64_t k = col; k < col + depth; ++k) {
#pragma GCC unroll 6
      for (const float* row : rows) *to++ = row[k];
    }
  }
}

}  // namespace

bool TallProduct::suits(const op::Linear& op) const {
  if (op.bias.empty() || op.x.rows < kFewestRows || op.weight.count != 1) return false;
  const MatrixKernels weights = isa_.kernels_for(host::matrices(op.weight)[0], kFewestRows);
  return kernels_.panel_width == kPanelRows && weights.multiply == isa_.vector.multiply_panel &&
         weights.chunk == kChunk;
}

void TallProduct::run(const op::Linear& op) {
  const int64_t strips = ceil_div(op.x.rows, kStrip);
  float* packed = packed_.reserve<float>(strips * kStrip * op.x.cols);
  pool_.run(strips, [&](int64_t strip, int) { pack_strip(op.x, strip, packed); });

  constexpr int64_t kBlockSums = kBlockCols / kPanelRows * kPanelSums;
  float* sums = sums_.reserve<float>(pool_.size() * kBlockSums);
  const int64_t down = ceil_div(strips, kBlockStrips);
  const int64_t across = ceil_div(op.weight.rows, kBlockCols);
  pool_.run(down * across, [&](int64_t index, int thread) {
    const int64_t first = index / across * strips / down;
    const int64_t end = (index / across + 1) * strips / down;
    run_block(op, packed, first, end - first, index % across * kBlockCols,
              sums + thread * kBlockSums);
  });
}

void TallProduct::run_block(const op::Linear& op, const float* packed, int64_t first_strip,
                            int64_t strips, int64_t first_col, float* sums) const {
  const int64_t cols = std::min(kBlockCols, op.weight.rows - first_col);
  const quant::Matrix w = host::matrices(op.weight)[0].row_range(first_col, cols);
  const auto unpack = isa_.kernels_for(w, kFewestRows).unpack;
  alignas(kCacheLine) std::byte panel[kPanelBytes];
  for (int64_t k = 0; k < w.cols; k += kChunk) {
    const int64_t depth = std::min(kChunk, w.cols - k);
    const float* inputs = packed + (k * ceil_div(op.x.rows, kStrip) + first_strip * depth) * kStrip;
    for (int64_t n = 0; n < cols; n += kPanelRows) {
      unpack(w.row_range(n, std::min<int64_t>(kPanelRows, cols - n)), k, static_cast<int>(depth),
             panel);
      // The next panel's weights: the rows below, or the first ones' next chunk.
      const bool last = n + kPanelRows >= cols;
      const int64_t next_row = last ? 0 : n + kPanelRows;
      const int64_t next_k = last ? k + depth : k;
      kernels_.multiply_strips(
          {.strips = inputs,
           .count = strips,
           .panel = reinterpret_cast<const float*>(panel),
           .depth = depth,
           .add = k > 0,
           .sums = sums + n / kPanelRows * kPanelSums,
           .next = w.row(next_row) + w.format->row_bytes(next_k),
           .next_rows = std::min<int64_t>(kPanelRows, cols - next_row),
           .next_stride = w.stride,
           .next_bytes = w.format->row_bytes(std::min(kChunk, w.cols - next_k))});
    }
  }

  const int64_t first_row = first_strip * kStrip;
  for (int64_t r = 0; r < std::min(strips * kStrip, op.x.rows - first_row); ++r) {
    float row[kBlockCols];
    for (int64_t n = 0; n < cols; n += kPanelRows) {
      std::copy_n(sums + n / kPanelRows * kPanelSums + r * kPanelRows, kPanelRows, row + n);
    }
    write_linear_output(isa_, op, first_row + r, first_col, row, cols);
  }
}

}  // namespace synod::cpu
