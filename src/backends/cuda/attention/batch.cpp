#include "backends/cuda/attention/batch.h"

#include <algorithm>
#include <bit>

namespace synod::cuda {
namespace {

// For rounding up the few pieces that an operation takes.
constexpr int64_t kScratchSlack = 4096;
// Fewer keys than this do not repay a long stretch's partial results.
constexpr int kLeastKeys = 512;
// Of blocks, for many rows: a last one that is not full then matters little.
constexpr int kWaves = 8;

int64_t blocks_across(const FlashShape& shape, const Attend& attend, int64_t rows) {
  return ceil_div(rows * attend.group, shape.queries());
}

// A launch for few rows is replayed while its sequences grow, so it follows their lengths only in
// steps of up to a quarter, and a lone sequence's not at all.
int64_t rough_length(const Stretch& stretch) {
  const auto length = static_cast<uint64_t>(std::max(stretch.position + stretch.rows, 2048));
  return round_up(static_cast<int64_t>(length), static_cast<int64_t>(std::bit_floor(length) / 4));
}

// The number of splits, up to `most`, that best fills whole waves. Each costs about a hundredth.
int64_t filling_splits(int64_t blocks, int64_t wave, int64_t most) {
  const auto time = [&](int64_t splits) {
    return static_cast<double>(ceil_div(blocks * splits, wave) * (100 + splits)) /
           static_cast<double>(splits);
  };
  int64_t best = 1;
  for (int64_t splits = 2; splits <= most; ++splits) {
    if (time(splits) < time(best)) best = splits;
  }
  return best;
}

// Gives every block about as many keys, with as many blocks as the card runs at once.
Division divide(const Queue& queue, const FlashShape& shape, const Attend& attend,
                const Batch& batch, int64_t most_splits) {
  const bool few = batch.rows <= kFewRows;
  const int64_t blocks = int64_t{queue.multiprocessors()} *
                         (shape.kind == KeyKind::latent ? 1 : 2) * (few ? 1 : kWaves);
  int64_t work = 0;
  for (const Stretch& stretch : batch.stretches) {
    work += attend.heads * blocks_across(shape, attend, stretch.rows) * rough_length(stretch);
  }
  Division division;
  for (const Stretch& stretch : batch.stretches) {
    int64_t splits = blocks * rough_length(stretch) / work;
    if (!few) splits = std::min<int64_t>(splits, stretch.position / kLeastKeys);
    splits = std::clamp<int64_t>(splits, 1, most_splits);
    if (!few && batch.stretches.size() == 1) {
      splits = filling_splits(work / rough_length(stretch), blocks / kWaves, splits);
    }
    division.add(stretch.rows, static_cast<int32_t>(splits));
  }
  return division;
}

size_t shared_bytes(const FlashShape& shape, const Attend& attend) {
  if (!attend.rounded()) return shape.own_bytes() + attend.stages * shape.tile_bytes();
  return shape.own_bytes() + shape.tile_bytes() +
         attend.stages * shape.keys * (attend.keys.stride + attend.values.stride);
}

}  // namespace

std::vector<Batch> batches_of(const RowMap& map,
                              const std::function<bool(const Stretch&)>& counts_as_long,
                              int64_t most_rows, bool whole_long) {
  // With nothing known, each row stands alone.
  const std::vector<Stretch> singles(map.stretches.empty() ? map.positions.rows : 0, {.rows = 1});
  std::vector<Batch> batches;
  int64_t row = 0;
  for (Stretch rest : map.stretches.empty() ? std::span(singles) : map.stretches) {
    const bool is_long = counts_as_long(rest);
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

void launch(Queue& queue, const FlashKernel& kernel, Attend attend) {
  const FlashShape& shape = kernel.shape;
  const Division& division = attend.division;
  int rows = 0;
  for (int i = 0; i < division.stretches; ++i) rows = std::max(rows, division.rows(i));
  attend.stages = shape.for_few() ? 3 : 2;
  if (shared_bytes(shape, attend) > queue.shared_limit()) attend.stages = 2;
  kernel.launch(queue, attend,
                {int64_t{attend.heads} * division.first_splits[division.stretches],
                 blocks_across(shape, attend, rows)},
                shared_bytes(shape, attend));
}

void attend_split(Queue& queue, const FlashKernel& kernel, Attend attend, const Batch& batch,
                  bool rotate, const Plane& copy) {
  const int64_t heads = int64_t{attend.heads} * attend.group;
  const int64_t room =
      rows_that_fit(queue, batch.rows * partial_row_bytes(heads, attend.out.width));
  attend.division = divide(queue, kernel.shape, attend, batch, room);
  const int splits = attend.division.most_splits;
  if (splits == 1 && !rotate && !copy.address && in_pairs(attend.out)) {
    return launch(queue, kernel, attend);
  }
  const Queue::Scope scope(queue);
  const int64_t slots = batch.rows * heads * splits;
  attend.partials = reinterpret_cast<uint16_t*>(queue.scratch(2 * slots * attend.partial_width()));
  attend.logs = reinterpret_cast<float*>(queue.scratch(4 * slots));
  launch(queue, kernel, attend);
  combine(queue, attend, batch.rows, rotate, copy);
}

}  // namespace synod::cuda
