#include "backends/cpu/attention/expanded.h"

#include <algorithm>
#include <numbers>

#include "backends/cpu/attention/pages.h"

namespace synod::cpu {
namespace {

// Bounds a thread's scratch memory. Expanding the context again for further rows adds a tenth.
constexpr int64_t kMostRows = 4096;

int padded(int64_t dim) { return static_cast<int>(round_up(dim, kAttentionDimStep)); }

struct Widths {
  explicit Widths(const op::LatentAttention& op)
      : heads(op.weights.keys.count),
        rank(op.cache.shape.value_dim),
        rope(op.cache.shape.key_dim - rank),
        nope(op.weights.keys.cols),
        value(op.out.cols / heads) {}

  int64_t heads;
  int64_t rank;
  int64_t rope;
  int64_t nope;
  int64_t value;
};

class HeadQueries : public TaskQueries {
 public:
  HeadQueries(const op::LatentAttention& op, int64_t head, int64_t first_row)
      : op_(op), widths_(op), head_(head), first_row_(first_row) {}

  int32_t position(int query) const override {
    return host::position(op_.rows, first_row_ + query);
  }

  void read(int query, float* q) const override {
    const float scale = op_.scale * std::numbers::log2e_v<float>;
    const float* from =
        host::row(op_.q, first_row_ + query) + head_ * (widths_.nope + widths_.rope);
    float* rope = q + padded(widths_.nope);
    scale_row(q, from, scale, widths_.nope);
    scale_row(rope, from + widths_.nope, scale, widths_.rope);
    rotate_for(op_.cache.shape.key_type, rope, widths_.rope);
  }

  void write(int query, float, float total, float* mixed) const override {
    scale_row(host::row(op_.out, first_row_ + query) + head_ * widths_.value, mixed, 1 / total,
              widths_.value);
  }

 private:
  const op::LatentAttention& op_;
  Widths widths_;
  int64_t head_;
  int64_t first_row_;
};

// Fills Expansion::weights, which are rotated like the rows that they meet. `spare` has room for
// kAttentionDimStep rows of the key projection.
void decode_weights(const op::LatentAttention& op, int64_t head, float* weights, float* spare) {
  const Widths w(op);
  const int64_t count = (padded(w.value) + padded(w.nope)) * w.rank;
  float* keys = weights + padded(w.value) * w.rank;
  for (int64_t r = 0; r < w.value; ++r) {
    host::matrices(op.weights.values)[head].decode_row(r, weights + r * w.rank);
  }
  for (int64_t first = 0; first < w.rank; first += kAttentionDimStep) {
    for (int r = 0; r < kAttentionDimStep; ++r) {
      host::matrices(op.weights.keys)[head].decode_row(first + r, spare + r * w.nope);
    }
    for (int64_t c = 0; c < w.nope; ++c) {
      for (int r = 0; r < kAttentionDimStep; ++r)
        keys[c * w.rank + first + r] = spare[r * w.nope + c];
    }
  }
  std::fill(weights + w.value * w.rank, keys, 0.0F);
  std::fill(keys + w.nope * w.rank, weights + count, 0.0F);
  rotate_for(op.cache.shape.key_type, weights, count);
}

}  // namespace

int64_t ExpandedAttention::slices(const op::LatentAttention& op) const {
  const int64_t wanted =
      std::max(pool_.size() / op.weights.keys.count, ceil_div(op.q.rows, kMostRows));
  return std::min(wanted, op.q.rows);
}

// In multiply-adds for one head.
bool ExpandedAttention::is_cheaper(const op::LatentAttention& op) const {
  // Decoding and packing a weight takes about as long as multiplying by it this often.
  constexpr int64_t kWeightCost = 100;
  const Widths w(op);
  if (w.rank % kAttentionDimStep != 0) return false;
  const int64_t rows = op.q.rows;
  const int64_t context = host::position(op.rows, rows - 1) + 1;
  const int64_t pairs = rows * (context - rows / 2);
  const int64_t weights = w.rank * (w.nope + w.value);
  const int64_t absorbed = rows * weights + pairs * (2 * w.rank + w.rope);
  const int64_t expanded =
      slices(op) * (context + kWeightCost) * weights + pairs * (w.nope + w.rope + w.value);
  // Its tasks are few and equal, so the last round may leave threads idle.
  const int64_t tasks = w.heads * slices(op);
  return expanded / tasks * round_up(tasks, pool_.size()) < absorbed;
}

void ExpandedAttention::run(const op::LatentAttention& op) {
  const Widths w(op);
  const int64_t parts = slices(op);
  const HeadRows cached(op.cache, 0);
  const size_t weight_size = (padded(w.value) + padded(w.nope)) * w.rank;
  const size_t kernel_size =
      attention_scratch(ceil_div(op.q.rows, parts), padded(w.nope) + padded(w.rope),
                        padded(w.value), w.rank + padded(w.rope));
  float* scratch = scratch_.reserve<float>(pool_.size() * (weight_size + kernel_size));

  pool_.run(w.heads * parts, [&](int64_t task, int thread) {
    const int64_t head = task % w.heads;
    const int64_t part = parts - 1 - task / w.heads;  // the last rows see the most
    const int64_t first = op.q.rows * part / parts;
    const int64_t end = op.q.rows * (part + 1) / parts;
    float* weights = scratch + thread * (weight_size + kernel_size);
    decode_weights(op, head, weights, weights + weight_size);
    const Expansion expansion = {weights, static_cast<int>(w.rank), padded(w.value),
                                 padded(w.nope)};
    const HeadQueries queries(op, head, first);
    kernel_.attend({.count = static_cast<int>(end - first),
                    .queries = &queries,
                    .keys = cached.keys,
                    .values = cached.values,
                    .expansion = &expansion,
                    .page_bytes = static_cast<int64_t>(op.cache.page_bytes),
                    .pages = host::page_table(op.rows, 0),
                    .first_page = 0,
                    .end_page = host::position(op.rows, end - 1) / kPageRows + 1},
                   {weights + weight_size, kernel_size});
  });
}

}  // namespace synod::cpu
