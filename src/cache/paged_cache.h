#pragma once

#include <span>
#include <vector>

#include "ops/backend.h"

namespace synod {

// The pages that hold one sequence, in order. A page number stands for that page in every layer.
using PageTable = std::vector<int32_t>;

// The attention cache: one pool of pages for all sequences.
class PagedCache {
 public:
  // Room for `tokens` in each layer, rounded up to whole pages.
  PagedCache(Backend& backend, std::span<const KvShape> layers, int64_t tokens);

  std::span<const KvPages> layers() const { return layers_; }
  int64_t free_pages() const { return pages_ - untouched_ + std::ssize(returned_); }

  // Takes or returns pages so that `table` just holds `tokens`. There must be enough.
  void resize(PageTable& table, int64_t tokens);
  static int64_t pages_for(int64_t tokens);

 private:
  std::vector<KvPages> layers_;
  int64_t pages_;
  // Returned pages are used first, because the ones from `untouched_` on take up no RAM yet.
  std::vector<int32_t> returned_;
  int32_t untouched_ = 0;
};

}  // namespace synod
