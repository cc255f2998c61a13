// Rows of heads, wherever and however they are stored, and the kernel that moves them.
#pragma once

#include <initializer_list>

#include "backends/cuda/queue.h"
#include "ops/cache_format.h"

namespace synod::cuda {

enum class Numbers : int32_t { f32, bf16, f16, q8_0, q4_0 };

// Rounded rows lie in slabs of this many: first the codes of all, then the scales of all. So both
// are aligned, and a slab is copied in one piece.
inline constexpr int kSlabRows = 32;

struct Plane {
  Address address = 0;
  int64_t head_step = 0;  // in bytes, as are the next two
  int64_t page_step = 0;  // zero unless its rows are found through a page table
  int32_t stride = 0;
  int32_t width = 0;  // numbers in one head's row
  Numbers type = Numbers::f32;

  // The first `width` numbers of every `step` columns.
  static Plane of(Tensor x, int64_t step, int64_t width);
  // With no gaps, and not rounded.
  static Plane packed(Address address, Numbers type, int64_t heads, int64_t width);
  // Within a page, each head's keys are followed by its values.
  static Plane keys_of(const KvPages& cache);
  static Plane values_of(const KvPages& cache);

  constexpr bool rounded() const { return type >= Numbers::q8_0; }
  constexpr bool rotated() const { return type == Numbers::q4_0; }
  // Of a rounded row.
  constexpr int code_bytes() const { return rotated() ? width / 2 : width; }

  // Not for a paged one.
  Plane from_row(int64_t row) const;
  // Not for a rounded one.
  Plane columns(int first, int count) const;
};

// A RowMap as kernels read it. They may do so before earlier kernels have ended, since these are
// always uploaded.
struct Places {
  const int32_t* positions = nullptr;
  const int32_t* tables = nullptr;
  const int32_t* pages = nullptr;

  static Places of(const RowMap& rows, int64_t first_row = 0);
};

// Converts `count` numbers of each head's row, from `first` on, and pads them with zeros to the
// target's width. `first` is a multiple of 32 if they are rounded.
struct Move {
  Plane to;
  Plane from;
  int32_t heads = 0;  // zero: nothing to do
  int32_t first = 0;
  int32_t count = 0;
  bool rotate = false;

  // Whole rows, which are rotated as a cache needs.
  static Move into(const Plane& to, const Plane& from, int64_t heads);
};

// Up to three moves in one launch. A paged target takes each row at its place. A paged source gives
// the rows from `position` on, of the first place's sequence.
void move_rows(Queue& queue, std::initializer_list<Move> moves, int64_t rows,
               const Places& places = {}, int64_t position = 0);

}  // namespace synod::cuda
