// A tokenizer's tokens, arranged for asking which of them fit.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "engine/grammar/signals.h"

namespace synod {
class Tokenizer;
}

namespace synod::grammar {

// One bit for each token.
class TokenMask {
 public:
  explicit TokenMask(int64_t size = 0) : words_((size + 31) / 32) {}

  void set_all(bool allowed);
  void set(Token token, bool allowed);
  void add(const TokenMask& other);
  bool empty() const;
  // Sets the logits of tokens that are not allowed to minus infinity.
  void apply(std::span<float> logits) const;
  std::span<uint32_t> words() { return words_; }

 private:
  std::vector<uint32_t> words_;
};

struct SpelledToken {
  std::string_view text;
  Token token = 0;
};

// Tokens that share their first `depth` bytes, in sorted order: a node of a prefix tree.
struct TokenBranch {
  std::span<const SpelledToken> tokens;
  size_t depth = 0;

  // Removes and returns the tokens that end here.
  std::span<const SpelledToken> take_finished();
  TokenBranch child(char byte) const;
};

// Safe to share between threads.
class Vocabulary {
 public:
  // The tokens whose first fitting alphabet is this one.
  struct Alphabet {
    std::vector<SpelledToken> sorted;
    TokenMask mask;
    std::vector<std::vector<Token>> by_length;  // in characters
  };

  // The tokenizer must outlive it. `size` is the number of logits.
  Vocabulary(const Tokenizer& tokenizer, int64_t size);
  Vocabulary(const Vocabulary&) = delete;

  const Tokenizer& tokenizer() const { return tokenizer_; }
  int64_t size() const { return static_cast<int64_t>(bytes_.size()); }
  std::string_view bytes(Token token) const { return bytes_[token]; }
  // As grammars see it: with kSpecialSignal before a special token, and empty for one that they
  // never allow.
  std::string_view spelling(Token token) const { return spellings_[token]; }
  // The same for a text, in which the bytes of a special token stand for that token.
  std::string spell(std::string_view text) const;

  TokenBranch all() const { return {sorted_}; }
  const std::array<Alphabet, kAlphabetCount>& by_alphabet() const { return alphabets_; }
  // Those that fit no alphabet, sorted.
  const std::vector<SpelledToken>& irregular() const { return irregular_; }
  const std::vector<Token>& stops() const { return stops_; }

 private:
  void classify(const SpelledToken& token);

  const Tokenizer& tokenizer_;
  std::vector<std::string_view> bytes_;
  std::vector<std::string_view> spellings_;
  std::map<std::string_view, std::string> specials_;  // from bytes to spelling
  std::vector<SpelledToken> sorted_;
  std::array<Alphabet, kAlphabetCount> alphabets_;
  std::vector<SpelledToken> irregular_;
  std::vector<Token> stops_;
};

}  // namespace synod::grammar
