// The loop that all kinds of byte-pair encoding share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <vector>

#include "base/token.h"

namespace synod {

// What two neighbours would become. The lowest rank joins first, and the leftmost among equals.
struct Merge {
  static constexpr uint32_t kNever = std::numeric_limits<uint32_t>::max();

  uint32_t rank = kNever;
  Token token = 0;
};

// Joins the symbols of one word, in O(n log n). Reused from word to word, it keeps its memory.
class Merger {
 public:
  struct Symbol {
    Token token;
    uint32_t begin;  // bytes of the word
    uint32_t end;
  };

  void clear() { nodes_.clear(); }

  void push(Token token, size_t begin, size_t end) {
    const auto index = static_cast<uint32_t>(nodes_.size());
    nodes_.push_back({.symbol = {token, static_cast<uint32_t>(begin), static_cast<uint32_t>(end)},
                      .previous = index - 1,
                      .next = index + 1});
  }

  // `rule(left, right)` gives the Merge for two symbols; `emit(symbol)` takes those that remain.
  template <class Rule, class Emit>
  void run(const Rule& rule, const Emit& emit) {
    const size_t count = nodes_.size();
    const auto offer = [&](uint32_t index) {
      Node& node = nodes_[index];
      node.merge = node.next < count ? rule(node.symbol, nodes_[node.next].symbol) : Merge{};
      if (node.merge.rank == Merge::kNever) return;
      queue_.push_back(uint64_t{node.merge.rank} << 32 | index);
      std::push_heap(queue_.begin(), queue_.end(), std::greater());
    };

    queue_.clear();
    for (uint32_t index = 0; index < count; ++index) offer(index);
    while (!queue_.empty()) {
      std::pop_heap(queue_.begin(), queue_.end(), std::greater());
      const uint64_t best = queue_.back();
      queue_.pop_back();
      const auto index = static_cast<uint32_t>(best);
      Node& left = nodes_[index];
      if (left.merge.rank != best >> 32) continue;  // one of the two has changed since

      Node& right = nodes_[left.next];
      left.symbol.token = left.merge.token;
      left.symbol.end = right.symbol.end;
      left.next = right.next;
      right.merge = {};
      if (left.next < count) nodes_[left.next].previous = index;
      offer(index);
      if (index > 0) offer(left.previous);
    }
    for (uint32_t index = 0; index < count; index = nodes_[index].next) emit(nodes_[index].symbol);
  }

 private:
  struct Node {
    Symbol symbol;
    uint32_t previous;
    uint32_t next;
    Merge merge;  // with the next
  };

  std::vector<Node> nodes_;
  std::vector<uint64_t> queue_;  // a heap of rank and index
};

}  // namespace synod
