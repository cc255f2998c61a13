// How the CPU lays out a page of the attention cache, and what its readers share.
#pragma once

#include "backends/cpu/attention/kernels.h"
#include "ops/cache_format.h"
#include "ops/host_backend.h"

namespace synod::cpu {

// For each head its keys, a row for each token, and then its values unless they are part of the
// keys. Rows are as in ops/cache_format.h.
struct HeadRows {
  HeadRows(const KvPages& cache, int64_t head) {
    const KvShape& shape = cache.shape;
    const auto rows = [](const std::byte* first, CacheType type, int dim) {
      return CachedRows{first, cache_row_bytes(type, dim), type, cache_row_numbers(type, dim)};
    };
    const auto* page = reinterpret_cast<const std::byte*>(cache.address);
    keys = rows(page + head * (cache.page_bytes / shape.heads), shape.key_type, shape.key_dim);
    values = keys;
    if (shape.latent) {
      values.numbers = cache_row_numbers(shape.key_type, shape.value_dim);
    } else {
      values = rows(keys.first + kPageRows * keys.stride, shape.value_type, shape.value_dim);
    }
  }

  CachedRows keys;
  CachedRows values;
};

// Takes `count` numbers, in whole blocks, to or from the basis that rows of this type are kept in.
inline void rotate_for(CacheType type, float* x, int64_t count) {
  if (type != CacheType::q4_0) return;
  rotate_cache_blocks({x, static_cast<size_t>(round_up(count, kCacheBlock))});
}

// In runs of a known size, which the compiler turns into vectors.
inline void scale_row(float* __restrict to, const float* __restrict from, float scale,
                      int64_t count) {
  int64_t first = 0;
  for (; first + 8 <= count; first += 8) {
    for (int j = 0; j < 8; ++j) to[first + j] = from[first + j] * scale;
  }
  for (; first < count; ++first) to[first] = from[first] * scale;
}

inline int64_t first_row_of_sequence(const RowMap& rows, int64_t row) {
  while (row > 0 && host::page_table(rows, row - 1) == host::page_table(rows, row)) --row;
  return row;
}

}  // namespace synod::cpu
