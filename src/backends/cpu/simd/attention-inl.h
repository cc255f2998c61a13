// AttentionTask, a page at a time with a running softmax, so that memory does not grow with the
// context. Scores take one of two layouts: with many queries each lane is a query, and with few
// the lanes run along a key.

namespace synod::cpu::HWY_NAMESPACE {

inline constexpr float kUnseen = -std::numeric_limits<float>::infinity();

struct CachedPage {
  const uint16_t* keys;
  const uint16_t* values;
  const uint16_t* next_keys;
  int first;  // its first position
  int rows;   // that any query sees
};

// Raises a query's peak, and scales what it has gathered to match.
HWY_INLINE void raise_peak(const AttentionTask& task, int query, float peak) {
  if (!(peak > task.peaks[query])) return;
  const float drop = task.peaks[query] - peak;
  const float factor = drop < -70 ? 0 : std::exp(drop);
  task.peaks[query] = peak;
  task.totals[query] *= factor;
  float* out = task.out + query * task.value_dim;
  for (int d = 0; d < task.value_dim; d += kLanes) store(out + d, load(out + d) * splat(factor));
}

// out[query] += sum over rows of shares[query * kQueryStep + row * kRowStep] * values[row]
template <int kQueryStep, int kRowStep>
void mix_values(const AttentionTask& task, const CachedPage& page, const float* shares) {
  for (int d = 0; d < task.value_dim; d += kTileCols) {
    in_even_parts<kTileRows>(task.queries, [&]<int kRows>(int first) HWY_ATTR {
      float* out = task.out + first * task.value_dim + d;
      const float* share = shares + first * kQueryStep;
      const uint16_t* value = page.values + d;
      const int64_t stride = task.value_stride;
      Tile<kRows> tile;
      tile.read(out, task.value_dim);
#pragma GCC unroll 2
      for (int left = page.rows; left > 0; --left, share += kRowStep, value += stride) {
        tile.add([&](int m) { return share[m * kQueryStep]; }, value);
      }
      tile.write(out, task.value_dim);
    });
  }
}

// scores[query][row], two rows at a time.
inline void score_few(const AttentionTask& task, const CachedPage& page, float* scores) {
  const int64_t dim = task.key_dim;
  in_even_parts<kTileRows>(task.queries, [&]<int kRows>(int first) HWY_ATTR {
    const float* q = task.q + first * dim;
    for (int row = 0; row < page.rows; row += 2) {
      const uint16_t* keys = page.keys + row * dim;
      for (int64_t d = 0; d < 2 * dim; d += kCacheLine / 2) {
        __builtin_prefetch(page.values + row * task.value_stride + d);
        __builtin_prefetch(page.next_keys + row * dim + d, 0, 2);
      }
      Vector sums[kRows][2];
#pragma GCC unroll 6
      for (int m = 0; m < kRows; ++m) sums[m][0] = sums[m][1] = splat(0);
      for (int64_t d = 0; d < dim; d += kLanes) {
        const Vector upper = load(keys + d);
        const Vector lower = load(keys + dim + d);
#pragma GCC unroll 6
        for (int m = 0; m < kRows; ++m) {
          const Vector query = load(q + m * dim + d);
          sums[m][0] = hn::MulAdd(query, upper, sums[m][0]);
          sums[m][1] = hn::MulAdd(query, lower, sums[m][1]);
        }
      }
#pragma GCC unroll 6
      for (int m = 0; m < kRows; ++m) {
        scores[(first + m) * kPageRows + row] = lane_sum(sums[m][0]);
        scores[(first + m) * kPageRows + row + 1] = lane_sum(sums[m][1]);
      }
    }
  });
}

inline void attend_few(const AttentionTask& task, const CachedPage& page) {
  float* all_scores = task.scratch;
  score_few(task, page, all_scores);
  for (int query = 0; query < task.queries; ++query) {
    float* scores = all_scores + query * kPageRows;
    const int seen = std::clamp(task.positions[query] + 1 - page.first, 0, page.rows);
    std::fill(scores + seen, scores + kPageRows, kUnseen);
    Vector peak = splat(kUnseen);
    for (int row = 0; row < page.rows; row += kLanes) peak = hn::Max(peak, load(scores + row));
    raise_peak(task, query, hn::GetLane(hn::MaxOfLanes(kFloats, peak)));
    Vector total = splat(0);
    for (int row = 0; row < page.rows; row += kLanes) {
      const Vector share = decay(load(scores + row) - splat(task.peaks[query]));
      store(scores + row, share);
      total = total + share;
    }
    task.totals[query] += lane_sum(total);
  }
  mix_values<kPageRows, 1>(task, page, all_scores);
}

// The scratch of the many-query layout.
struct ManyQueries {
  static constexpr int kWidth = AttentionTask::kMostQueries;

  explicit ManyQueries(const AttentionTask& task)
      : padded(static_cast<int>(round_up(task.queries, kTileCols))),
        scores(task.scratch),
        queries(scores + kPageRows * kWidth),
        keys(queries + kWidth * task.key_dim) {}

  int padded;
  float* scores;   // [kPageRows, kWidth]
  float* queries;  // [padded / kTileCols, key_dim, kTileCols]
  float* keys;     // [kTileRows, key_dim]
};

inline void transpose_queries(const AttentionTask& task, const ManyQueries& many) {
  const int64_t dim = task.key_dim;
  for (int query = 0; query < many.padded; ++query) {
    const float* from = task.q + std::min(query, task.queries - 1) * dim;
    float* to = many.queries + query / kTileCols * kTileCols * dim + query % kTileCols;
    for (int64_t d = 0; d < dim; ++d) to[d * kTileCols] = from[d];
  }
}

inline void score_many(const AttentionTask& task, const CachedPage& page, const ManyQueries& many) {
  const int64_t dim = task.key_dim;
  in_even_parts<kTileRows>(page.rows, [&]<int kRows>(int first) HWY_ATTR {
    const float* keys = many.keys;
    for (int64_t i = 0; i < kRows * dim; i += kLanes) {
      store(many.keys + i, load(page.keys + first * dim + i));
    }
    Lookahead ahead = Lookahead::of(page.next_keys + first * dim, kRows * dim * sizeof(uint16_t));
    ahead.pace(many.padded / kTileCols * dim / AttentionTask::kDimStep);
    for (int query = 0; query < many.padded; query += kTileCols) {
      const float* q = many.queries + query * dim;
      Tile<kRows> tile;
      tile.clear();
      for (int64_t d = 0; d < dim;) {
        ahead.advance();
#pragma GCC unroll 4
        for (const int64_t end = d + AttentionTask::kDimStep; d < end; ++d) {
          tile.add([&](int m) { return keys[m * dim + d]; }, q + d * kTileCols);
        }
      }
      tile.write(many.scores + first * ManyQueries::kWidth + query, ManyQueries::kWidth);
    }
  });
}

inline void attend_many(const AttentionTask& task, const CachedPage& page,
                        const ManyQueries& many) {
  constexpr int kWidth = ManyQueries::kWidth;
  score_many(task, page, many);
  for (int query = 0; query < task.queries; ++query) {
    for (int row = std::max(0, task.positions[query] + 1 - page.first); row < page.rows; ++row) {
      many.scores[row * kWidth + query] = kUnseen;
    }
  }
  for (int first = 0; first < task.queries; first += kLanes) {
    float* scores = many.scores + first;
    const int count = std::min(kLanes, task.queries - first);
    Vector peak = splat(kUnseen);
    for (int row = 0; row < page.rows; ++row) peak = hn::Max(peak, load(scores + row * kWidth));
    float lanes[kLanes];
    store(lanes, peak);
    for (int lane = 0; lane < count; ++lane) {
      raise_peak(task, first + lane, lanes[lane]);
      lanes[lane] = task.peaks[first + lane];
    }
    peak = load(lanes);
    Vector total = splat(0);
    for (int row = 0; row < page.rows; ++row) {
      const Vector share = decay(load(scores + row * kWidth) - peak);
      store(scores + row * kWidth, share);
      total = total + share;
    }
    store(lanes, total);
    for (int lane = 0; lane < count; ++lane) task.totals[first + lane] += lanes[lane];
  }
  mix_values<1, kWidth>(task, page, many.scores);
}

inline void attend(const AttentionTask& task) {
  // Finite, so that a query that sees none of these pages gets shares of zero.
  std::fill_n(task.peaks, task.queries, std::numeric_limits<float>::lowest());
  std::fill_n(task.totals, task.queries, 0.0F);
  std::fill_n(task.out, task.queries * task.value_dim, 0.0F);
  const bool few = task.queries <= 2 * kTileRows;
  const ManyQueries many(task);
  if (!few) transpose_queries(task, many);

  for (int index = task.first_page; index < task.end_page; ++index) {
    const int64_t at = task.pages[index] * task.page_stride;
    const int64_t next = task.pages[std::min(index + 1, task.end_page - 1)] * task.page_stride;
    const int first = index * kPageRows;
    const CachedPage page = {task.keys + at, task.values + at, task.keys + next, first,
                             std::min(kPageRows, task.positions[task.queries - 1] + 1 - first)};
    if (few) {
      attend_few(task, page);
    } else {
      attend_many(task, page, many);
    }
  }
}

}  // namespace synod::cpu::HWY_NAMESPACE
