// A sequence as the cache knows it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cache/digest.h"

namespace synod::cache {

// What went in at one position: a token's id, or a row of an image, which has the top bit set.
using Symbol = uint64_t;
using Symbols = std::span<const Symbol>;

inline bool is_token(Symbol symbol) { return symbol >> 63 == 0; }

// The `rows` symbols of an image or a chunk of video.
std::vector<Symbol> media_symbols(std::span<const uint8_t> content_digest, int64_t rows);

// Names a page by all that leads up to its end. A first page's parent is kNoParent.
Digest page_key(const Digest& parent, Symbols symbols);
inline constexpr Digest kNoParent = {};

int64_t common_length(Symbols a, Symbols b);

// Symbols, and the keys of their full pages.
class Chain {
 public:
  Chain() = default;
  explicit Chain(Symbols symbols);

  void push(Symbol symbol);

  Symbols symbols() const { return symbols_; }
  int64_t size() const { return std::ssize(symbols_); }
  // The part of page `index` that lies before the position `end`.
  Symbols page(int64_t index, int64_t end = INT64_MAX) const;
  const Digest& key_before(int64_t index) const { return index > 0 ? keys_[index - 1] : kNoParent; }

  // Takes time for one page, not for all.
  int64_t common_length(const Chain& other) const;

 private:
  std::vector<Symbol> symbols_;
  std::vector<Digest> keys_;
};

// What it would cost to lose the page at `index`, for each unit of time that it has lain unused.
double page_worth(int64_t index, int64_t rows, double age);

}  // namespace synod::cache
