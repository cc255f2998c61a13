#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "engine/grammar/char_set.h"

namespace synod::grammar {

// A set of texts for which no automaton, or none of a usable size, can be made.
class Inexpressible : public std::runtime_error {
 public:
  Inexpressible() : std::runtime_error("no automaton can be made") {}
};

// A set of texts, as a deterministic automaton over code points. It starts in state 0, and every
// state leads on to a final one. Whatever makes one may throw Inexpressible.
class Automaton {
 public:
  static constexpr size_t kMostStates = 1024;

  struct Edge {
    CharSet chars;
    int target = 0;
  };
  struct State {
    std::vector<Edge> edges;  // each to another target
    bool final = false;
  };

  // Builds one from states that the caller names with keys. `expand` reports a state's edges,
  // which are disjoint, and returns whether it is final.
  using Key = std::vector<int>;
  using AddEdge = std::function<void(const CharSet&, const Key&)>;
  static Automaton explore(const Key& start,
                           const std::function<bool(const Key&, const AddEdge&)>& expand);

  static Automaton anything();
  static Automaton of_words(std::span<const std::string> words);

  Automaton operator&(const Automaton& other) const;
  Automaton operator-(const Automaton& other) const;
  Automaton with_length(int64_t least, std::optional<int64_t> most) const;

  bool empty() const { return states_.empty(); }
  bool matches(std::string_view text) const;
  const std::vector<State>& states() const { return states_; }

 private:
  Automaton product(const Automaton& other, bool inside_other) const;
  void drop_dead_ends();

  std::vector<State> states_;
};

}  // namespace synod::grammar
