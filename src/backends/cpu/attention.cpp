#include "backends/cpu/attention.h"

#include <cmath>
#include <utility>

#include "ops/host_backend.h"

namespace synod::cpu {
namespace {

constexpr int kMostQueries = AttentionTask::kMostQueries;

// What an AttentionTask leaves behind, in `size` numbers.
struct Result {
  static int64_t size(const PageLayout& layout) { return kMostQueries * (2 + layout.value_dim); }

  Result(float* memory, const PageLayout& layout, int64_t index)
      : peaks(memory + index * size(layout)),
        totals(peaks + kMostQueries),
        out(totals + kMostQueries) {}

  float* peaks;
  float* totals;
  float* out;
};

RowMap row_range(const RowMap& rows, int64_t first, int64_t count) {
  return {rows.positions.row_range(first, count), rows.tables.row_range(first, count), rows.pages};
}

}  // namespace

PageLayout::PageLayout(const KvShape& shape)
    : key_dim(static_cast<int>(round_up(shape.key_dim, AttentionTask::kDimStep))),
      value_dim(static_cast<int>(round_up(shape.value_dim, AttentionTask::kDimStep))),
      value_stride(shape.latent ? key_dim : value_dim),
      values_at(shape.latent ? 0 : int64_t{kPageRows} * key_dim),
      head_stride(values_at + int64_t{kPageRows} * value_stride),
      page_stride(head_stride * shape.heads) {}

void Attention::store(const KvPages& cache, const RowMap& rows, Tensor k, Tensor v) {
  const KvShape& shape = cache.shape;
  const PageLayout layout(shape);
  for_each_row(pool_, k.rows, shape.numbers(), [&](int64_t r, int) {
    const int64_t position = host::position(rows, r);
    const int64_t slot = position % kPageRows;
    uint16_t* at = reinterpret_cast<uint16_t*>(cache.address) +
                   host::page_table(rows, r)[position / kPageRows] * layout.page_stride;
    for (int64_t head = 0; head < shape.heads; ++head, at += layout.head_stride) {
      isa_.vector.to_half(at + slot * layout.key_dim, host::row(k, r) + head * shape.key_dim,
                          shape.key_dim);
      if (shape.latent) continue;
      isa_.vector.to_half(at + layout.values_at + slot * layout.value_dim,
                          host::row(v, r) + head * shape.value_dim, shape.value_dim);
    }
  });
}

void Attention::plan(const RowMap& rows, int heads, int64_t group) {
  blocks_.clear();
  int64_t work = 0;
  // Last rows first: they see the most, and short tasks should come last.
  for (int64_t end = rows.positions.rows, first = 0; end > 0; end = first) {
    first = end - 1;
    while (first > 0 && host::page_table(rows, first - 1) == host::page_table(rows, first)) --first;
    for (int head = 0; head < heads; ++head) {
      for (int64_t last = end * group; last > first * group; last -= kMostQueries) {
        const int64_t from = std::max(first * group, last - kMostQueries);
        const int pages = host::position(rows, (last - 1) / group) / kPageRows + 1;
        blocks_.push_back({head, from, static_cast<int>(last - from), pages});
        work += pages;
      }
    }
  }

  const int64_t share = std::max<int64_t>(2, ceil_div(work, int64_t{4} * pool_.size()));
  parts_.clear();
  for (int index = 0; index < std::ssize(blocks_); ++index) {
    Block& block = blocks_[index];
    block.first_part = static_cast<int>(parts_.size());
    block.parts = static_cast<int>(ceil_div(block.pages, share));
    for (int64_t part = 0; part < block.parts; ++part) {
      parts_.push_back({index, static_cast<int>(block.pages * part / block.parts),
                        static_cast<int>(block.pages * (part + 1) / block.parts)});
    }
  }
}

void Attention::attend(Tensor out, Tensor q, const KvPages& cache, const RowMap& rows,
                       float scale) {
  const KvShape& shape = cache.shape;
  const PageLayout layout(shape);
  const int64_t group = q.cols / shape.key_dim / shape.heads;
  plan(rows, shape.heads, group);

  // Whole blocks leave their result in their thread's place; parts of blocks each have their own.
  int places = pool_.size();
  for (Block& block : blocks_) {
    if (block.parts > 1) block.first_result = std::exchange(places, places + block.parts);
  }
  float* results = results_.reserve<float>(places * Result::size(layout));
  const int64_t scratch_size = kMostQueries * (int64_t{3} * layout.key_dim + 2 * kPageRows);
  float* scratch = scratch_.reserve<float>(pool_.size() * scratch_size);

  const auto place_of = [&](Tensor x, int dim, const Block& block, int i) {
    const int64_t query = block.first_query + i;
    return host::row(x, query / group) + (block.head * group + query % group) * dim;
  };

  // Normalises, weighing each part by how its peak compares with the highest.
  const auto finish = [&](const Block& block, int i, int first_result) {
    const auto part = [&](int p) { return Result(results, layout, first_result + p); };
    float peak = part(0).peaks[i];
    for (int p = 1; p < block.parts; ++p) peak = std::max(peak, part(p).peaks[i]);
    const auto weight = [&](int p) { return std::exp(part(p).peaks[i] - peak); };
    float total = 0;
    for (int p = 0; p < block.parts; ++p) total += weight(p) * part(p).totals[i];
    float* to = place_of(out, shape.value_dim, block, i);
    std::fill_n(to, shape.value_dim, 0.0F);
    for (int p = 0; p < block.parts; ++p) {
      isa_.vector.add_scaled(to, part(p).out + int64_t{i} * layout.value_dim, weight(p) / total,
                             shape.value_dim);
    }
  };

  pool_.run(std::ssize(parts_), [&](int64_t index, int thread) {
    const Part& part = parts_[index];
    const Block& block = blocks_[part.block];
    float* queries = scratch + thread * scratch_size;
    int32_t positions[kMostQueries];
    std::fill_n(queries, block.queries * layout.key_dim, 0.0F);
    for (int i = 0; i < block.queries; ++i) {
      positions[i] = host::position(rows, (block.first_query + i) / group);
      isa_.vector.add_scaled(queries + int64_t{i} * layout.key_dim,
                             place_of(q, shape.key_dim, block, i), scale, shape.key_dim);
    }
    const auto* keys =
        reinterpret_cast<const uint16_t*>(cache.address) + block.head * layout.head_stride;
    const Result result(results, layout,
                        block.parts > 1 ? block.first_result + index - block.first_part : thread);
    isa_.vector.attend({.queries = block.queries,
                        .q = queries,
                        .positions = positions,
                        .key_dim = layout.key_dim,
                        .value_dim = layout.value_dim,
                        .keys = keys,
                        .values = keys + layout.values_at,
                        .value_stride = layout.value_stride,
                        .page_stride = layout.page_stride,
                        .pages = host::page_table(rows, block.first_query / group),
                        .first_page = part.first_page,
                        .end_page = part.end_page,
                        .peaks = result.peaks,
                        .totals = result.totals,
                        .out = result.out,
                        .scratch = queries + int64_t{kMostQueries} * layout.key_dim});
    for (int i = 0; block.parts == 1 && i < block.queries; ++i) finish(block, i, thread);
  });

  if (places == pool_.size()) return;
  for_each_row(pool_, std::ssize(blocks_) * kMostQueries, int64_t{4} * layout.value_dim,
               [&](int64_t slot, int) {
                 const Block& block = blocks_[slot / kMostQueries];
                 const auto i = static_cast<int>(slot % kMostQueries);
                 if (block.parts > 1 && i < block.queries) finish(block, i, block.first_result);
               });
}

void Attention::run(const op::Attention& op) {
  store(op.cache, op.rows, op.k, op.v);
  attend(op.out, op.q, op.cache, op.rows, op.scale);
}

// Absorbed: each query is taken into the latent space, where all heads share one key and value.
// Queries there are large, so they are made for a band of rows at a time.
void Attention::run(const op::LatentAttention& op) {
  constexpr int64_t kBand = 64;
  store(op.cache, op.rows, op.latent, {});
  const int64_t heads = op.weights.keys.count;
  const int64_t key_dim = op.cache.shape.key_dim;
  const int64_t rank = op.cache.shape.value_dim;
  const int64_t head_dim = op.q.cols / heads;
  const int64_t width = heads * (key_dim + rank);
  const auto memory = reinterpret_cast<Address>(absorbed_.reserve<float>(kBand * width));

  for (int64_t first = 0; first < op.q.rows; first += kBand) {
    const int64_t count = std::min(kBand, op.q.rows - first);
    const Tensor both = {memory, count, width, width};
    const Tensor queries = both.col_range(0, heads * key_dim);
    const Tensor mixed = both.col_range(heads * key_dim, heads * rank);
    const Tensor q = op.q.row_range(first, count);
    products_.run_heads(queries, key_dim, q, head_dim, op.weights.keys);
    for_each_row(pool_, count, q.cols, [&](int64_t r, int) {
      for (int64_t head = 0; head < heads; ++head) {
        std::copy_n(host::row(q, r) + head * head_dim + op.weights.keys.cols, key_dim - rank,
                    host::row(queries, r) + head * key_dim + rank);
      }
    });
    attend(mixed, queries, op.cache, row_range(op.rows, first, count), op.scale);
    products_.run_heads(op.out.row_range(first, count), op.out.cols / heads, mixed, rank,
                        op.weights.values);
  }
}

}  // namespace synod::cpu
