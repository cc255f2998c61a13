#pragma once

#include <array>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "text/tokenizer.h"

namespace synod {

// A token that is found in the text by its spelling, before the rest is split and merged.
struct AddedToken {
  Token id = 0;
  std::string text;
  bool control = false;
  bool normalized = false;   // is looked for after the normalisers have run
  bool single_word = false;  // does not count inside a word
  bool lstrip = false;       // takes in the whitespace before it
  bool rstrip = false;       // and after it
};

// Finds added tokens: the leftmost first, and the longest of those.
class AddedTokenFinder {
 public:
  struct Segment {
    TextRange range;
    std::optional<Token> token;  // none for ordinary text
  };

  void add(AddedToken token);

  // Cuts a text into tokens and the stretches between them, none empty. A token that overlaps a
  // `literal` range is passed over, unless it is mere whitespace, which marks nothing.
  std::vector<Segment> split(std::string_view text, std::span<const TextRange> literal) const;

 private:
  struct Node {
    std::map<char, size_t> children;
    std::optional<AddedToken> token;
    bool blank = false;  // whether the token is all whitespace
  };

  // The longest token that `text` starts with and that has at most `room` bytes or is blank.
  const AddedToken* longest(std::string_view text, size_t room) const;

  std::vector<Node> trie_{1};
  std::array<bool, 256> first_bytes_{};
};

}  // namespace synod
