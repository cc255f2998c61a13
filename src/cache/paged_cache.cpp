#include "cache/paged_cache.h"

#include "base/bits.h"

namespace synod {

PagedCache::PagedCache(Backend& backend, std::span<const KvShape> layers, int64_t tokens)
    : pages_(pages_for(tokens)) {
  for (const KvShape& shape : layers) layers_.push_back(backend.allocate_pages(shape, pages_));
}

int64_t PagedCache::pages_for(int64_t tokens) { return ceil_div(tokens, kPageRows); }

void PagedCache::resize(PageTable& table, int64_t tokens) {
  const int64_t wanted = pages_for(tokens);
  SYNOD_CHECK(wanted - std::ssize(table) <= free_pages());
  while (std::ssize(table) > wanted) {
    returned_.push_back(table.back());
    table.pop_back();
  }
  while (std::ssize(table) < wanted && !returned_.empty()) {
    table.push_back(returned_.back());
    returned_.pop_back();
  }
  while (std::ssize(table) < wanted) table.push_back(untouched_++);
}

}  // namespace synod
