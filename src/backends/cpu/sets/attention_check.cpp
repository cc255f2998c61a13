#include "backends/cpu/sets/attention_check.h"

#include <numbers>

#include "backends/cpu/sets/trial.h"
#include "ops/cache_format.h"

namespace synod::cpu {
namespace {

struct Rows {
  Rows(int64_t count, int64_t width, uint32_t seed, float scale = 1)
      : dim(width), numbers(trial_numbers(count * width, seed)) {
    for (float& number : numbers) number *= scale;
  }

  float* operator[](int64_t row) { return numbers.data() + row * dim; }
  const float* operator[](int64_t row) const { return numbers.data() + row * dim; }

  int64_t dim;
  std::vector<float> numbers;
};

float inverse_root(int64_t dim) { return 1 / std::sqrt(static_cast<float>(dim)); }

double dot(const float* a, const float* b, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += double{a[i]} * b[i];
  return sum;
}

// Adds the error of one query's result. It sees `seen` rows, and its scores are powers of 2.
void compare(std::span<const float> got, const float* q, const Rows& keys, const Rows& values,
             int seen, RelativeError& error) {
  std::vector<double> mixed(got.size());
  double total = 0;
  for (int row = 0; row < seen; ++row) {
    const double share = std::exp2(dot(q, keys[row], keys.dim));
    const float* value = values[row];
    total += share;
    for (size_t d = 0; d < got.size(); ++d) mixed[d] += share * value[d];
  }
  for (size_t d = 0; d < got.size(); ++d) error.add(got[d], mixed[d] / total);
}

// Pages in reverse order, with NaN in the rows past the context.
struct TrialCache {
  explicit TrialCache(const AttentionTrial& tried)
      : trial(tried), pages(ceil_div(trial.context, kPageRows)) {
    page_bytes =
        cache_page_bytes({1, trial.key_dim, trial.value_dim, false, trial.type, trial.type});
    memory.assign(pages.size() * page_bytes, std::byte{0xff});
    for (size_t i = 0; i < pages.size(); ++i) pages[i] = static_cast<int32_t>(pages.size() - 1 - i);
  }

  // Puts them after those stored before, and leaves in `rows` what the cache then holds.
  CachedRows store(Rows& rows) {
    const auto dim = static_cast<int>(rows.dim);
    const int64_t stride = cache_row_bytes(trial.type, dim);
    std::byte* first = memory.data() + used;
    used += kPageRows * stride;
    for (int r = 0; r < trial.context; ++r) {
      std::byte* place = first + pages[r / kPageRows] * page_bytes + r % kPageRows * stride;
      const std::span<float> row(rows[r], dim);
      encode_cache_row(trial.type, row, place);
      decode_cache_row(trial.type, place, row);
      if (trial.type == CacheType::q4_0) rotate_cache_blocks(row);
    }
    return {first, stride, trial.type, dim};
  }

  const AttentionTrial& trial;
  std::vector<std::byte> memory;
  int64_t used = 0;
  std::vector<int32_t> pages;
  int64_t page_bytes = 0;
};

class TrialQueries : public TaskQueries {
 public:
  TrialQueries(const AttentionTrial& trial, const Rows& q, Rows& out)
      : trial_(trial), q_(q), out_(out) {}

  int32_t position(int query) const override {
    return std::max(0, trial_.context - trial_.queries + query);
  }
  void read(int query, float* q) const override { std::copy_n(q_[query], q_.dim, q); }
  void write(int query, float, float total, float* mixed) const override {
    for (int64_t d = 0; d < out_.dim; ++d) out_[query][d] = mixed[d] / total;
  }

 private:
  const AttentionTrial& trial_;
  const Rows& q_;
  Rows& out_;
};

// Turns the latent rows in `keys` into keys and values.
void expand(const Expansion& by, int context, Rows& keys, Rows& values) {
  const Rows latents = keys;
  const int64_t rest = latents.dim - by.rank;
  keys = Rows(context, by.made_key_dim + rest, 0);
  values = Rows(context, by.value_dim, 0);
  for (int r = 0; r < context; ++r) {
    for (int64_t d = 0; d < by.value_dim + by.made_key_dim; ++d) {
      (d < by.value_dim ? values[r][d] : keys[r][d - by.value_dim]) =
          static_cast<float>(dot(by.weights + d * by.rank, latents[r], by.rank));
    }
    std::copy_n(latents[r] + by.rank, rest, keys[r] + by.made_key_dim);
  }
}

}  // namespace

double attention_error(const AttentionKernel& kernel, const AttentionTrial& trial) {
  Rows keys(trial.context, trial.key_dim, 1);
  Rows values(trial.context, trial.value_dim, 2);
  TrialCache cache(trial);
  const CachedRows cached_keys = cache.store(keys);
  CachedRows cached_values = cached_keys;
  if (trial.latent) {
    cached_values.numbers = trial.value_dim;
    values = keys;
  } else {
    cached_values = cache.store(values);
  }

  const bool expanded = trial.made_value_dim > 0;
  const int rank = trial.value_dim;
  const Rows weights(trial.made_value_dim + trial.made_key_dim, rank, 3, inverse_root(rank));
  const Expansion expansion = {weights[0], rank, trial.made_value_dim, trial.made_key_dim};
  if (expanded) expand(expansion, trial.context, keys, values);

  const Rows q(trial.queries, keys.dim, 4, inverse_root(keys.dim));
  Rows out(trial.queries, expanded ? trial.made_value_dim : trial.value_dim, 0);
  const TrialQueries queries(trial, q, out);
  std::vector<float> scratch(
      attention_scratch(trial.queries, q.dim, out.dim, expanded ? trial.key_dim : 0), NAN);
  kernel.attend({.count = trial.queries,
                 .queries = &queries,
                 .keys = cached_keys,
                 .values = cached_values,
                 .expansion = expanded ? &expansion : nullptr,
                 .page_bytes = cache.page_bytes,
                 .pages = cache.pages.data(),
                 .first_page = 0,
                 .end_page = static_cast<int>(cache.pages.size())},
                scratch);

  RelativeError error;
  for (int i = 0; i < trial.queries; ++i) {
    compare({out[i], out[i + 1]}, q[i], keys, values, queries.position(i) + 1, error);
  }
  return error.value();
}

double attention_error(const EncoderKernels& kernels, int queries, int keys, int head_dim) {
  using Task = RunAttentionTask;
  const Rows q(queries, head_dim, 1, inverse_root(head_dim));
  const Rows k(keys, head_dim, 2);
  const Rows v(keys, head_dim, 3);
  Rows out(queries, head_dim, 0);
  const int64_t block = Task::block_floats(head_dim);
  std::vector<float> packed_keys(ceil_div(keys, Task::kBlockKeys) * block);
  std::vector<float> packed_values(packed_keys.size());
  for (int r = 0; r < keys; ++r) {
    const int64_t at = r / Task::kBlockKeys * block;
    Task::pack_row(r % Task::kBlockKeys, head_dim, k[r], v[r], &packed_keys[at],
                   &packed_values[at]);
  }
  std::vector<float> scratch(Task::scratch_floats(head_dim), NAN);
  kernels.attend({.head_dim = head_dim,
                  .scale = std::numbers::ln2_v<float>,
                  .queries = queries,
                  .q = q[0],
                  .q_stride = head_dim,
                  .out = out[0],
                  .out_stride = head_dim,
                  .keys = keys,
                  .packed_keys = packed_keys.data(),
                  .packed_values = packed_values.data(),
                  .scratch = scratch.data()});

  RelativeError error;
  for (int i = 0; i < queries; ++i) compare({out[i], out[i + 1]}, q[i], k, v, keys, error);
  return error.value();
}

}  // namespace synod::cpu
