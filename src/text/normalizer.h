// Changes that a tokenizer makes to a text before it splits it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "text/pattern.h"
#include "text/tokenizer.h"

namespace synod {

// A text, and the sorted ranges of it in which special tokens are not recognised.
struct MarkedText {
  std::string text;
  std::vector<TextRange> literal;
};

// Moves the ranges along with the text. A range that ends inside a change grows to cover it.
using Normalizer = std::function<MarkedText(const MarkedText&)>;

enum class NormalForm { nfc, nfd, nfkc, nfkd };

Normalizer unicode_normalizer(NormalForm form);
// Leaves an empty text empty.
Normalizer prepend_normalizer(std::string prefix);
Normalizer replace_normalizer(Pattern pattern, std::string replacement);

// Puts U+FFFD for each invalid sequence. Every other step takes valid UTF-8 only.
MarkedText repair_utf8(const MarkedText& source);

}  // namespace synod
