#include "cache/chain.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "ops/tensor.h"

namespace synod::cache {
namespace {

static_assert(std::endian::native == std::endian::little, "keys and files are little-endian");

// About where a row's attention costs as much as its weights, in Kimi-K2.5 and MiniMax-M2.
constexpr double kBreakEvenPosition = 8192;

}  // namespace

std::vector<Symbol> media_symbols(std::span<const uint8_t> content_digest, int64_t rows) {
  std::vector<Symbol> symbols(rows);
  for (int64_t row = 0; row < rows; ++row) {
    const Digest digest = digest_of({bytes_of(content_digest), bytes_of(std::array{rows, row})});
    std::memcpy(&symbols[row], digest.data(), sizeof(Symbol));
    symbols[row] |= Symbol{1} << 63;
  }
  return symbols;
}

Digest page_key(const Digest& parent, Symbols symbols) {
  return digest_of({bytes_of(parent), bytes_of(symbols)});
}

int64_t common_length(Symbols a, Symbols b) { return std::ranges::mismatch(a, b).in1 - a.begin(); }

Chain::Chain(Symbols symbols) {
  for (const Symbol symbol : symbols) push(symbol);
}

void Chain::push(Symbol symbol) {
  symbols_.push_back(symbol);
  if (size() % kPageRows != 0) return;
  const int64_t index = std::ssize(keys_);
  keys_.push_back(page_key(key_before(index), page(index)));
}

Symbols Chain::page(int64_t index, int64_t end) const {
  const int64_t first = index * kPageRows;
  return symbols().subspan(first, std::min({first + kPageRows, end, size()}) - first);
}

int64_t Chain::common_length(const Chain& other) const {
  const auto both = std::span(keys_).first(std::min(keys_.size(), other.keys_.size()));
  const auto same = [&](const Digest& key) { return key == other.keys_[&key - keys_.data()]; };
  const int64_t pages = std::ranges::partition_point(both, same) - both.begin();
  return pages * kPageRows + cache::common_length(page(pages), other.page(pages));
}

double page_worth(int64_t index, int64_t rows, double age) {
  const auto position = static_cast<double>(index * kPageRows);
  return static_cast<double>(rows) * (1 + position / kBreakEvenPosition) / (1 + std::max(0.0, age));
}

}  // namespace synod::cache
