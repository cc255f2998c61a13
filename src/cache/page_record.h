// One page as a record.
#pragma once

#include "cache/chain.h"
#include "cache/record.h"

namespace synod::cache {

struct PageLabel {
  Digest identity = {};  // of the weights and the layout
  Digest parent = {};
  std::vector<Symbol> symbols;  // from 1 to a page's rows
};

// `state` is as PagedCache::download gives it.
void write_page(File& file, const PageLabel& label, std::span<const std::byte> state);

// Reads the label at once, and throws as a RecordReader does.
class PageReader : public RecordReader {
 public:
  explicit PageReader(const File& file, uint64_t offset = 0);

  const PageLabel& label() const { return label_; }
  void read_state(Bytes& state, size_t page_bytes) const;

 private:
  PageLabel label_;
};

}  // namespace synod::cache
