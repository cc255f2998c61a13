#pragma once

#include <string>

#include "text/tokenizer.h"

namespace synod {

struct DecodeOptions {
  // Leave out the tokens for which `is_control` holds.
  bool hide_control = true;
  // The tokens carry on a text, such as a raw prompt, so a space at their start is real. Otherwise
  // the one that SentencePiece puts before every text is dropped.
  bool continues_text = false;
};

// Tokens to text, as they are generated. Each result is valid UTF-8: the start of a character
// waits for its end, and each invalid sequence becomes U+FFFD. The tokenizer must outlive it.
class StreamDecoder {
 public:
  explicit StreamDecoder(const Tokenizer& tokenizer, DecodeOptions options = {});

  // The text that this token completes, which may be none.
  std::string push(Token token);
  // U+FFFD if the tokens ended inside a character, or else nothing.
  std::string finish();

 private:
  const Tokenizer* tokenizer_;
  bool hide_control_;
  bool drop_space_;
  std::string pending_;  // the start of a character
};

// All the tokens' text at once.
std::string decode(const Tokenizer& tokenizer, std::span<const Token> tokens,
                   DecodeOptions options = {});

}  // namespace synod
