#include "backends/cuda/attention/batch.h"

#include <algorithm>

namespace synod::cuda {
namespace {

// For rounding up the few pieces that an operation takes.
constexpr int64_t kScratchSlack = 4096;
// Fewer keys than this do not repay a long stretch's partial results.
constexpr int kLeastKeys = 512;

int64_t blocks_across(const FlashShape& shape, const Attend& attend, int64_t rows) {
  return ceil_div(rows * attend.group, shape.queries());
}

// For few rows, this must not depend on positions: the launch is replayed as they grow.
int64_t wanted_splits(const Queue& queue, const FlashShape& shape, const Attend& attend,
                      const Batch& batch) {
  int64_t blocks = 0;
  for (const Stretch& stretch : batch.stretches) {
    blocks += attend.heads * blocks_across(shape, attend, stretch.rows);
  }
  if (shape.for_few()) {
    const int each = shape.kind == KeyKind::latent ? 1 : attention_tuning.few_blocks;
    return each * queue.multiprocessors() / blocks;
  }
  // Several waves of blocks, so that a last one that is not full matters little.
  return std::min<int64_t>(2 * attention_tuning.many_waves * queue.multiprocessors() / blocks,
                           batch.stretches[0].position / kLeastKeys);
}

size_t shared_bytes(const FlashShape& shape, const Attend& attend) {
  if (!attend.rounded()) return shape.own_bytes() + attend.stages * shape.tile_bytes();
  return shape.own_bytes() + shape.tile_bytes() +
         attend.stages * shape.keys * (attend.keys.stride + attend.values.stride);
}

}  // namespace

std::vector<Batch> batches_of(const RowMap& map, int64_t long_rows, int64_t most_rows,
                              bool whole_long) {
  // With nothing known, each row stands alone.
  const std::vector<Stretch> singles(map.stretches.empty() ? map.positions.rows : 0, {.rows = 1});
  std::vector<Batch> batches;
  int64_t row = 0;
  for (Stretch rest : map.stretches.empty() ? std::span(singles) : map.stretches) {
    const bool is_long = rest.rows >= long_rows;
    while (rest.rows > 0) {
      const int64_t bands = is_long && whole_long ? 1 : ceil_div(rest.rows, most_rows);
      const auto rows = static_cast<int32_t>(ceil_div(rest.rows, bands));
      if (batches.empty() || is_long || batches.back().is_long ||
          batches.back().stretches.size() == kMostStretches ||
          batches.back().rows + rows > most_rows) {
        batches.push_back({.first_row = row, .is_long = is_long});
      }
      batches.back().stretches.push_back({rows, rest.position});
      batches.back().rows += rows;
      row += rows;
      rest = {rest.rows - rows, rest.position + rows};
    }
  }
  SYNOD_CHECK(row == map.positions.rows);
  return batches;
}

int64_t partial_row_bytes(int64_t heads, int64_t value_dim) {
  return heads * (2 * round_up(value_dim, kCacheBlock) + 4);
}

int64_t rows_that_fit(const Queue& queue, int64_t row_bytes) {
  return std::max<int64_t>(
      1, (static_cast<int64_t>(queue.scratch_left()) - kScratchSlack) / row_bytes);
}

bool in_pairs(const Plane& plane) {
  return (plane.address | plane.head_step | plane.stride) % 8 == 0 && plane.width % 2 == 0;
}

void attend_whole(Queue& queue, const FlashKernel& kernel, Attend attend,
                  std::span<const Stretch> stretches) {
  const FlashShape& shape = kernel.shape;
  int64_t across = 0;
  for (const Stretch& stretch : stretches) {
    attend.starts[attend.stretches + 1] = attend.starts[attend.stretches] + stretch.rows;
    ++attend.stretches;
    across = std::max(across, blocks_across(shape, attend, stretch.rows));
  }
  const bool latent = shape.kind == KeyKind::latent;
  attend.stages = latent            ? attention_tuning.latent_stages
                  : shape.for_few() ? attention_tuning.few_stages
                                    : attention_tuning.many_stages;
  attend.least_tiles = latent ? attention_tuning.latent_least : attention_tuning.few_least;
  while (attend.stages > 2 && shared_bytes(shape, attend) > queue.shared_limit()) --attend.stages;
  kernel.launch(queue, attend, {int64_t{attend.heads} * attend.splits, across, attend.stretches},
                shared_bytes(shape, attend));
}

void attend_split(Queue& queue, const FlashKernel& kernel, Attend attend, const Batch& batch,
                  bool rotate, const Plane& copy) {
  const int64_t heads = int64_t{attend.heads} * attend.group;
  const int64_t room =
      rows_that_fit(queue, batch.rows * partial_row_bytes(heads, attend.out.width));
  attend.splits = static_cast<int32_t>(
      std::clamp<int64_t>(wanted_splits(queue, kernel.shape, attend, batch), 1, room));
  if (attend.splits == 1 && !rotate && !copy.address && in_pairs(attend.out)) {
    return attend_whole(queue, kernel, attend, batch.stretches);
  }
  const Queue::Scope scope(queue);
  const int64_t slots = batch.rows * heads * attend.splits;
  attend.partials = reinterpret_cast<uint16_t*>(queue.scratch(2 * slots * attend.partial_width()));
  attend.logs = reinterpret_cast<float*>(queue.scratch(4 * slots));
  attend_whole(queue, kernel, attend, batch.stretches);
  combine(queue, attend, batch.rows, rotate, copy);
}

}  // namespace synod::cuda
