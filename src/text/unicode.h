// Unicode as the vendors' tokenizer libraries know it, whatever version the system's libraries
// have.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace synod::unicode {

// The White_Space property.
constexpr bool is_space(char32_t code) {
  return code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85 || code == 0xA0 ||
         code == 0x1680 || (code >= 0x2000 && code <= 0x200A) || code == 0x2028 || code == 0x2029 ||
         code == 0x202F || code == 0x205F || code == 0x3000;
}

// tiktoken and tokenizers match patterns by Unicode 16, and PCRE2 10.42 by Unicode 14. This swaps
// each character added between the two for an old one of the same length in bytes, the same
// category, and Han if it is Han. Gives nothing if the text has no such character.
std::optional<std::string> disguise_new_characters(std::string_view text);

// tokenizers normalises by Unicode 9. Whether it leaves this character alone for that reason, where
// a later version would decompose, compose or move it.
bool is_too_new_to_normalize(char32_t code);

}  // namespace synod::unicode
