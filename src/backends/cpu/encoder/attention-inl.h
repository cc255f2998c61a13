// RunAttentionTask, a block of keys at a time with a running softmax, all in F32.
//
// Each lane is a query, in the scores and in the output alike. So the softmax never crosses lanes,
// and a head of 72 is twelve whole strips on any vector width. Both products are one loop: a strip
// of six numbers times a panel of queries that stays in the first-level cache.
//
// Bound by multiply-adds; the softmax adds about a tenth. Tested against the reference device.

namespace synod::cpu::encoder::HWY_NAMESPACE {

inline constexpr int kStrip = RunAttentionTask::kStrip;
inline constexpr int kBlockKeys = RunAttentionTask::kBlockKeys;
inline constexpr int kPanelVectors = kLanes == 16 ? 4 : 2;  // AVX-512 has twice the registers
inline constexpr int kPanel = kPanelVectors * kLanes;
static_assert(RunAttentionTask::kWidestPanel % kPanel == 0);
static_assert(RunAttentionTask::kMostQueries % kPanel == 0);

// The kPanel queries that are worked on together. Each array has a lane for each.
struct QueryPanel {
  QueryPanel(float* scratch, int64_t index, int64_t dim)
      : q(scratch + index * kPanel * (2 * dim + 2)),
        out(q + dim * kPanel),
        peak(out + dim * kPanel),
        total(peak + kPanel) {}

  float* q;      // [dim], scaled so that scores are powers of two
  float* out;    // [dim], the sum of 2^(score - peak) * value
  float* peak;   // the highest score so far
  float* total;  // the sum of 2^(score - peak)
};

// c[m] = c[m] * kept + sum over k of strip[k][m] * b[k], for m < kStrip. Rows of b and c, and
// `kept`, are kPanel wide. With no `kept`, c is overwritten.
HWY_INLINE void multiply_strip(const float* strip, const float* b, int64_t depth, const float* kept,
                               float* c) {
  Vector sums[kStrip][kPanelVectors];
  const auto each = [&](const auto& visit) HWY_ATTR {
#pragma GCC unroll 6
    for (int m = 0; m < kStrip; ++m) {
#pragma GCC unroll 4
      for (int v = 0; v < kPanelVectors; ++v) visit(sums[m][v], m, v);
    }
  };
  each([&](Vector& sum, int m, int v) HWY_ATTR {
    sum = kept ? load(c + m * kPanel + v * kLanes) * load(kept + v * kLanes) : splat(0);
  });
#pragma GCC unroll 4
  for (const float* end = strip + depth * kStrip; strip != end; strip += kStrip, b += kPanel) {
    Vector row[kPanelVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kPanelVectors; ++v) row[v] = load(b + v * kLanes);
    each([&](Vector& sum, int m, int v)
             HWY_ATTR { sum = hn::MulAdd(splat(strip[m]), row[v], sum); });
  }
  each([&](Vector& sum, int m, int v) HWY_ATTR { store(c + m * kPanel + v * kLanes, sum); });
}

inline void multiply_strips(const StripProduct& product) {
  float ones[kPanel];
  std::fill_n(ones, kPanel, 1.0F);
  for (int64_t s = 0; s < product.count; ++s) {
    for (int64_t at = 0; s < product.next_rows && at < product.next_bytes; at += kCacheLine) {
      __builtin_prefetch(product.next + s * product.next_stride + at, 0, 2);
    }
    multiply_strip(product.strips + s * product.depth * kStrip, product.panel, product.depth,
                   product.add ? ones : nullptr, product.sums + s * kStrip * kPanel);
  }
}

// Turns scores [keys, kPanel] into shares, and writes the factor by which the earlier ones shrink.
HWY_INLINE void share_out(const QueryPanel& panel, float* scores, int64_t keys, float* kept) {
  Vector peaks[kPanelVectors];
  Vector totals[kPanelVectors];
#pragma GCC unroll 4
  for (int v = 0; v < kPanelVectors; ++v) peaks[v] = load(panel.peak + v * kLanes);
  for (const float* row = scores; row != scores + keys * kPanel; row += kPanel) {
#pragma GCC unroll 4
    for (int v = 0; v < kPanelVectors; ++v) peaks[v] = hn::Max(peaks[v], load(row + v * kLanes));
  }
#pragma GCC unroll 4
  for (int v = 0; v < kPanelVectors; ++v) {
    store(kept + v * kLanes, power_of_two(load(panel.peak + v * kLanes) - peaks[v]));
    store(panel.peak + v * kLanes, peaks[v]);
    totals[v] = splat(0);
  }
  for (float* row = scores; row != scores + keys * kPanel; row += kPanel) {
#pragma GCC unroll 4
    for (int v = 0; v < kPanelVectors; ++v) {
      const Vector share = power_of_two(load(row + v * kLanes) - peaks[v]);
      store(row + v * kLanes, share);
      totals[v] = totals[v] + share;
    }
  }
#pragma GCC unroll 4
  for (int v = 0; v < kPanelVectors; ++v) {
    float* total = panel.total + v * kLanes;
    store(total, hn::MulAdd(load(total), load(kept + v * kLanes), totals[v]));
  }
}

inline void attend_block(const QueryPanel& panel, int64_t dim, const float* packed_keys,
                         const float* packed_values, int64_t keys, float* scores) {
  for (int64_t key = 0; key < keys; key += kStrip) {
    multiply_strip(packed_keys + key * dim, panel.q, dim, nullptr, scores + key * kPanel);
  }
  float kept[kPanel];
  share_out(panel, scores, keys, kept);
  for (int64_t d = 0; d < dim; d += kStrip) {
    multiply_strip(packed_values + d * kBlockKeys, scores, keys, kept, panel.out + d * kPanel);
  }
}

inline void attend(const RunAttentionTask& task) {
  const int64_t dim = RunAttentionTask::padded(task.head_dim);
  const int64_t panels = ceil_div(task.queries, kPanel);
  float* scores = QueryPanel(task.scratch, panels, dim).q;
  std::fill(task.scratch, scores, 0.0F);
  const float scale = task.scale * kLog2E;
  for (int query = 0; query < task.queries; ++query) {
    const QueryPanel panel(task.scratch, query / kPanel, dim);
    const int lane = query % kPanel;
    const float* q = task.q + query * task.q_stride;
    for (int d = 0; d < task.head_dim; ++d) panel.q[d * kPanel + lane] = q[d] * scale;
    panel.peak[lane] = std::numeric_limits<float>::lowest();
  }

  for (int64_t first = 0; first < task.keys; first += kBlockKeys) {
    for (int64_t index = 0; index < panels; ++index) {
      attend_block(QueryPanel(task.scratch, index, dim), dim, task.packed_keys + first * dim,
                   task.packed_values + first * dim,
                   std::min<int64_t>(kBlockKeys, task.keys - first), scores);
    }
  }

  for (int query = 0; query < task.queries; ++query) {
    const QueryPanel panel(task.scratch, query / kPanel, dim);
    const int lane = query % kPanel;
    const float share = 1 / panel.total[lane];
    float* out = task.out + query * task.out_stride;
    for (int d = 0; d < task.head_dim; ++d) out[d] = panel.out[d * kPanel + lane] * share;
  }
}

inline EncoderKernels kernels(std::string_view name) {
  return {name, gelu, gelu_tanh, layer_norm, attend, kPanel, multiply_strips};
}

}  // namespace synod::cpu::encoder::HWY_NAMESPACE
