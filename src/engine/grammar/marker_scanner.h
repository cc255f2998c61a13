#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "engine/grammar/vocabulary.h"

namespace synod::grammar {

inline constexpr std::string_view kWhiteSpace = " \t\n\r\f\v";

// Text that means something to a reply's parser: `first`, any white space, and `second` if it has
// one.
struct Marker {
  std::string first;
  std::string second;
};

// Finds markers in a stream of bytes, however it is cut into tokens (Aho and Corasick's
// automaton). A scan starts in state 0. Safe to share between threads.
class MarkerScanner {
 public:
  // An empty marker is never found.
  MarkerScanner(const Vocabulary& vocabulary, const std::vector<Marker>& markers);

  // Returns the index of the marker that the byte completes, after which the scan starts afresh.
  std::optional<int> step(int& state, char byte) const;

  // The tokens that complete a marker from this state, or carry on one that has begun.
  const std::vector<Token>& telling_tokens(int state) const;

 private:
  struct State {
    std::array<uint16_t, 256> next{};
    std::optional<int> found;
    bool in_gap = false;
  };

  int insert(int state, std::string_view text);
  bool tells(int state, std::string_view text) const;

  const Vocabulary& vocabulary_;
  std::vector<State> states_;
  mutable std::mutex mutex_;
  mutable std::vector<std::optional<std::vector<Token>>> telling_;
};

}  // namespace synod::grammar
