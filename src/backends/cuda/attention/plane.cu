#include "backends/cuda/attention/plane.h"

#include <algorithm>
#include <array>

#include "backends/cuda/attention/move.cuh"

namespace synod::cuda {
namespace {

int number_bytes(Numbers type) { return type == Numbers::f32 ? 4 : 2; }

Plane cached(const KvPages& cache, int64_t offset, CacheType type, int dim) {
  constexpr Numbers kNumbers[] = {Numbers::f16, Numbers::q8_0, Numbers::q4_0};
  const auto page_bytes = static_cast<int64_t>(cache.page_bytes);
  return {
      cache.address + offset,     page_bytes / cache.shape.heads, page_bytes,
      cache_row_bytes(type, dim), cache_row_numbers(type, dim),   kNumbers[static_cast<int>(type)]};
}

// The grid is [rows, pieces of a row's heads, moves].
struct MoveRows {
  static constexpr int kWarps = 8;
  static constexpr int kThreads = kWarps * kWarp;
  static constexpr bool kOrdersItself = true;

  // No array: GCC before 14.2 clears the wrong bytes as padding after an array of structs.
  Move first, second, third;
  Places places;
  int32_t position;

  static constexpr int pieces(const Move& move) {
    return (move.to.width + kMovedAtOnce - 1) / kMovedAtOnce;
  }

  __device__ void operator()() const {
    let_next_start();
    const Move& move = blockIdx.z == 0 ? first : blockIdx.z == 1 ? second : third;
    const int row = blockIdx.x;
    const int piece = blockIdx.y * (blockDim.x / kWarp) + threadIdx.x / kWarp;
    const int head = piece / pieces(move);
    const bool appends = move.to.page_step != 0;
    const bool gathers = move.from.page_step != 0;
    const int place = appends ? places.positions[row] : position + row;
    const int page =
        appends || gathers ? places.pages[places.tables[appends ? row : 0] + place / kPageRows] : 0;
    wait_for_earlier();
    if (head >= move.heads) return;
    move_numbers(move, {move.to, head, page, appends ? place % kPageRows : row},
                 {move.from, head, page, gathers ? place % kPageRows : row},
                 piece % pieces(move) * kMovedAtOnce, threadIdx.x % kWarp);
  }
};

}  // namespace

Plane Plane::of(Tensor x, int64_t step, int64_t width) {
  return {x.address, 4 * step, 0, static_cast<int32_t>(4 * x.stride), static_cast<int32_t>(width)};
}

Plane Plane::packed(Address address, Numbers type, int64_t heads, int64_t width) {
  const int64_t bytes = width * number_bytes(type);
  return {address, bytes, 0, static_cast<int32_t>(heads * bytes), static_cast<int32_t>(width),
          type};
}

Plane Plane::keys_of(const KvPages& cache) {
  return cached(cache, 0, cache.shape.key_type, cache.shape.key_dim);
}

Plane Plane::values_of(const KvPages& cache) {
  return cached(cache, int64_t{kPageRows} * keys_of(cache).stride, cache.shape.value_type,
                cache.shape.value_dim);
}

Plane Plane::from_row(int64_t row) const {
  Plane plane = *this;
  plane.address += row * stride;
  return plane;
}

Plane Plane::columns(int first, int count) const {
  Plane plane = *this;
  plane.address += int64_t{first} * number_bytes(type);
  plane.width = count;
  return plane;
}

Places Places::of(const RowMap& rows, int64_t first_row) {
  SYNOD_CHECK(rows.positions.stride == 1 && rows.tables.stride == 1 && rows.pages.stride == 1);
  return {row_of(rows.positions, first_row), row_of(rows.tables, first_row), row_of(rows.pages, 0)};
}

Move Move::into(const Plane& to, const Plane& from, int64_t heads) {
  return {to, from, static_cast<int32_t>(heads), 0, from.width, to.rotated()};
}

void move_rows(Queue& queue, std::initializer_list<Move> moves, int64_t rows, const Places& places,
               int64_t position) {
  MoveRows kernel = {.places = places, .position = static_cast<int32_t>(position)};
  const std::array slots = {&kernel.first, &kernel.second, &kernel.third};
  int count = 0;
  int pieces = 1;
  for (const Move& move : moves) {
    if (move.heads == 0 || move.to.width == 0) continue;
    *slots.at(count++) = move;
    pieces = std::max(pieces, move.heads * MoveRows::pieces(move));
  }
  const int warps = std::min(pieces, MoveRows::kWarps);
  queue.launch(kernel, {rows, ceil_div(pieces, warps), count}, 0, warps * kWarp);
}

}  // namespace synod::cuda
