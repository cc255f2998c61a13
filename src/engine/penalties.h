#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "engine/sampling_settings.h"

namespace synod {

class Tokenizer;

// Lowers the logits of tokens that would repeat the text so far: the repeat, presence and
// frequency penalties, and DRY.
class Penalties {
 public:
  // Both must outlive it.
  Penalties(const SamplingSettings& settings, const Tokenizer& tokenizer)
      : settings_(settings), tokenizer_(tokenizer) {}

  // Appends a token, which must index the logits, to the text.
  void accept(Token token);
  // Takes time linear in the windows.
  void apply(std::span<float> logits);

 private:
  bool counts_tokens() const;
  bool holds_breaker(std::string_view text, size_t ending_after) const;
  void apply_dry(std::span<float> logits);

  const SamplingSettings& settings_;
  const Tokenizer& tokenizer_;
  std::vector<Token> history_;
  std::unordered_map<Token, int> counts_;  // within the penalty window
  int64_t unbroken_ = 0;                   // tokens since the last breaker ended
  std::string tail_;                       // the last bytes, where a breaker may have begun
  std::vector<int64_t> matches_;           // scratch for DRY
};

}  // namespace synod
