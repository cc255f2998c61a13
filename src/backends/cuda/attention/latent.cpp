// Latent attention, in two forms. Absorbed, each query is multiplied into the latent space, and all
// heads read the cache as it is: 1,088 multiply-adds a query and key for Kimi. Expanded, each
// cached vector is multiplied out into every head's key and value, which costs 131,072 once and
// then 320.

#include <algorithm>

#include "backends/cuda/attention.h"
#include "backends/cuda/attention/batch.h"
#include "backends/cuda/attention/transpose.h"

namespace synod::cuda {
namespace {

// The forms take equal times on an H200 at 128 rows with nothing before them, and at 288 rows far
// into a context. Absorbing a row costs as much as attending to 1,800 keys.
bool repays_expansion(const Stretch& stretch) {
  return int64_t{stretch.rows - 128} * 1800 + int64_t{stretch.rows - 288} * stretch.position >= 0;
}

struct Sizes {
  explicit Sizes(const op::LatentAttention& op)
      : heads(static_cast<int>(op.weights.keys.count)),
        rank(op.cache.shape.value_dim),
        rope(op.cache.shape.key_dim - rank),
        nope(static_cast<int>(op.weights.keys.cols)),
        value(static_cast<int>(op.weights.values.rows / heads)) {}

  int heads, rank, rope, nope, value;
};

Plane take(Queue& queue, Numbers type, int64_t rows, int64_t heads, int64_t width) {
  return Plane::packed(queue.scratch(2 * rows * heads * width), type, heads, width);
}

Staged as_input(const Plane& plane, int64_t rows) {
  return {plane.address, rows, plane.stride / 2, plane.head_step / 2};
}

HeadOutputs as_output(const Plane& plane) {
  return {plane.address, Store::f16, plane.stride / 2, plane.head_step / 2};
}

int64_t absorbed_row_bytes(const Sizes& sizes, const Plane& cache) {
  return 2 * sizes.heads *
             (Staged::stride_for(sizes.nope) + cache.width + Staged::stride_for(sizes.rank)) +
         partial_row_bytes(sizes.heads, sizes.rank);
}

// `append` is done on the way.
void absorbed(Queue& queue, const op::LatentAttention& op, const Batch& batch, const Move& append) {
  const Queue::Scope scope(queue);
  const Sizes sizes(op);
  const Plane cache = Plane::keys_of(op.cache);
  const Places places = Places::of(op.rows, batch.first_row);
  const int head_dim = sizes.nope + sizes.rope;
  const Plane q = Plane::of(op.q, head_dim, head_dim).from_row(batch.first_row);
  const auto for_heads = [&](Numbers type, int64_t width) {
    return take(queue, type, batch.rows, sizes.heads, width);
  };
  const Plane nope = for_heads(Numbers::bf16, Staged::stride_for(sizes.nope));
  const Plane queries = for_heads(Numbers::f16, cache.width);
  const Plane mixed = for_heads(Numbers::bf16, Staged::stride_for(sizes.rank));

  move_rows(queue,
            {Move::into(nope, q.columns(0, sizes.nope), sizes.heads),
             Move::into(queries.columns(sizes.rank, cache.width - sizes.rank),
                        q.columns(sizes.nope, sizes.rope), sizes.heads),
             append},
            batch.rows, places);
  multiply_heads(queue, as_output(queries), as_input(nope, batch.rows), op.weights.keys);
  if (cache.rotated()) {
    move_rows(queue, {{queries, queries, sizes.heads, 0, cache.width, true}}, batch.rows);
  }
  attend_split(queue, kFlash<kFewLatent>,
               {.queries = queries,
                .keys = cache,
                .places = places,
                .heads = 1,
                .group = sizes.heads,
                .scale = op.scale,
                .out = {.width = sizes.rank}},
               batch, cache.rotated(), mixed);
  const Tensor out = op.out.row_range(batch.first_row, batch.rows);
  multiply_heads(queue, {out.address, Store::f32, out.stride, sizes.value},
                 as_input(mixed, batch.rows), op.weights.values);
}

bool can_expand(const op::LatentAttention& op) {
  const Sizes sizes(op);
  return sizes.nope == kManyExpanded.key_dim - kKeyTail && sizes.rope == kKeyTail &&
         sizes.value == kManyExpanded.value_dim && sizes.rank % kCacheBlock == 0 &&
         in_pairs(Plane::of(op.q, 0, 0)) && in_pairs(Plane::of(op.out, 0, 0));
}

// As many keys at a time as the scratch memory holds. Each chunk's results go on from the last's.
void expanded(Queue& queue, const op::LatentAttention& op, const Batch& batch) {
  const Queue::Scope scope(queue);
  const Sizes sizes(op);
  const Plane cache = Plane::keys_of(op.cache);
  const Stretch stretch = batch.stretches[0];
  const int64_t end = stretch.position + stretch.rows;
  const Address key_weights = transposed_bf16(queue, op.weights.keys);
  auto* logs = reinterpret_cast<float*>(queue.scratch(4 * batch.rows * sizes.heads));

  const int64_t staged_width = Staged::stride_for(sizes.rank);
  const int64_t most = rows_that_fit(
      queue, 2 * (staged_width + sizes.rope + int64_t{sizes.heads} * (sizes.nope + sizes.value)));
  const int64_t chunk = std::min(most, round_up(ceil_div(end, ceil_div(end, most)), 128));
  Plane latent = take(queue, Numbers::bf16, chunk, 1, staged_width);
  Attend attend = {.keys = take(queue, Numbers::f16, chunk, sizes.heads, sizes.nope),
                   .key_tails = take(queue, Numbers::f16, chunk, 1, sizes.rope),
                   .values = take(queue, Numbers::f16, chunk, sizes.heads, sizes.value),
                   .heads = sizes.heads,
                   .group = 1,
                   .scale = op.scale};
  latent.head_step = attend.key_tails.head_step = 0;

  for (int64_t first = 0; first < end; first += chunk) {
    const int64_t keys = std::min(chunk, end - first);
    move_rows(queue,
              {{latent, cache, 1, 0, sizes.rank, cache.rotated()},
               {attend.key_tails, cache, 1, sizes.rank, sizes.rope, cache.rotated()}},
              keys, Places::of(op.rows, batch.first_row), first);
    multiply_bf16(queue, as_output(attend.keys), as_input(latent, keys), key_weights,
                  int64_t{sizes.heads} * sizes.nope, sizes.rank);
    multiply_heads(queue, as_output(attend.values), as_input(latent, keys), op.weights.values);

    // The rows before these keys are done.
    const int64_t done = std::max<int64_t>(0, first - stretch.position);
    const int64_t row = batch.first_row + done;
    attend.queries = Plane::of(op.q, kManyExpanded.key_dim, kManyExpanded.key_dim).from_row(row);
    attend.out = Plane::of(op.out, sizes.value, sizes.value).from_row(row);
    attend.logs = logs + done * sizes.heads;
    attend.places = Places::of(op.rows, row);
    attend.first_key = static_cast<int32_t>(first);
    attend.key_count = static_cast<int32_t>(keys);
    attend.resumes = first > 0;
    attend.division = {};
    attend.division.add(static_cast<int32_t>(batch.rows - done), 1);
    launch(queue, kFlash<kManyExpanded>, attend);
  }
}

}  // namespace

void run(Queue& queue, const op::LatentAttention& op) {
  const Plane cache = Plane::keys_of(op.cache);
  const auto expands = [&](const Stretch& stretch) {
    return can_expand(op) && repays_expansion(stretch);
  };
  const std::vector<Batch> batches = batches_of(
      op.rows, expands, rows_that_fit(queue, absorbed_row_bytes(Sizes(op), cache)), true);
  const Move append = Move::into(cache, Plane::of(op.latent, 0, op.latent.cols), 1);
  if (batches.size() == 1 && !batches[0].is_long) return absorbed(queue, op, batches[0], append);
  move_rows(queue, {append}, op.q.rows, Places::of(op.rows));
  for (const Batch& batch : batches) {
    batch.is_long ? expanded(queue, op, batch) : absorbed(queue, op, batch, {});
  }
}

}  // namespace synod::cuda
