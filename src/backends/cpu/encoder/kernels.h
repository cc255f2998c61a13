// The floating-point kernels of encoders, such as a vision tower, for each instruction set.
#pragma once

#include <span>
#include <string_view>

#include "backends/cpu/kernels.h"

namespace synod::cpu {

// One head's attention, for some queries over all the keys of their run.
//
// Keys and values are packed in blocks of kBlockKeys. With D the head's size rounded up to kStrip,
// a block of keys is [kBlockKeys / kStrip, D, kStrip] and one of values [D / kStrip, kBlockKeys,
// kStrip]: each product then reads its strip from first number to last. Gaps hold zeros.
struct RunAttentionTask {
  static constexpr int kStrip = 6;
  static constexpr int kBlockKeys = 16 * kStrip;
  static constexpr int kMostQueries = 192;
  static constexpr int kWidestPanel = 64;  // of queries, over all instruction sets

  static int64_t padded(int head_dim) { return round_up(head_dim, kStrip); }
  static int64_t block_floats(int head_dim) { return kBlockKeys * padded(head_dim); }
  static int64_t scratch_floats(int head_dim) {
    return kMostQueries * (2 * padded(head_dim) + 2) + int64_t{kBlockKeys} * kWidestPanel;
  }

  // Writes one of a block's keys and its value.
  static void pack_row(int64_t row, int head_dim, const float* key, const float* value, float* keys,
                       float* values) {
    float* column = keys + row / kStrip * kStrip * padded(head_dim) + row % kStrip;
    for (int64_t d = 0; d < head_dim; ++d) column[d * kStrip] = key[d];
    for (int64_t d = 0; d < head_dim; d += kStrip) {
      std::copy_n(value + d, std::min<int64_t>(kStrip, head_dim - d),
                  values + d * kBlockKeys + row * kStrip);
    }
  }

  int head_dim;
  float scale;
  int queries;
  const float* q;
  int64_t q_stride;
  float* out;
  int64_t out_stride;
  int64_t keys;
  const float* packed_keys;
  const float* packed_values;
  float* scratch;
};

// sums[s, m, n] = sum over k of strips[s, k, m] * panel[k, n], or += that.
struct StripProduct {
  const float* strips;  // [count, depth, kStrip]
  int64_t count;
  const float* panel;  // [depth, EncoderKernels::panel_width]
  int64_t depth;
  bool add;
  float* sums;

  // Rows of weights to fetch meanwhile.
  const std::byte* next;
  int64_t next_rows;
  int64_t next_stride;
  int64_t next_bytes;
};

struct EncoderKernels {
  std::string_view name;
  // In place.
  void (*gelu)(float* x, int64_t count);
  void (*gelu_tanh)(float* x, int64_t count);
  // One row of op::LayerNorm. `out` may be `x`.
  void (*layer_norm)(float* out, const float* x, const float* weight, const float* bias, float eps,
                     int64_t count);
  void (*attend)(const RunAttentionTask& task);
  int panel_width;
  void (*multiply_strips)(const StripProduct& product);
};

// The ones that this processor runs, best first.
std::span<const EncoderKernels> encoder_kernel_sets();

// Those for the vectors of `isa`, or else the baseline.
const EncoderKernels& encoder_kernels(const InstructionSet& isa);

}  // namespace synod::cpu
