// Python's string operations, on texts that keep their origins. Offsets count bytes; indices and
// widths count characters.
#pragma once

#include <string>
#include <string_view>

#include "jinja/budget.h"
#include "jinja/text.h"
#include "jinja/unicode.h"
#include "jinja/value.h"

namespace synod::jinja {

inline constexpr size_t kNotFound = std::string_view::npos;

size_t count_characters(const Text& text);
// The offset of a character, or the size of the text if it has no such character.
size_t offset_of(const Text& text, size_t index);

size_t find(std::string_view text, std::string_view part, size_t from = 0);
size_t find_last(std::string_view text, std::string_view part);

enum class Side { left, right, both };

// Removes any of `characters`, or white space if that is null.
Text strip(const Text& text, Side side, const Text* characters = nullptr);
// Cuts at `separator`, or at runs of white space if that is null, starting from the left or right
// side. A negative `most` allows any number of cuts.
List split(const Text& text, const Text* separator, int64_t most, Side side);
List split_lines(const Text& text, bool keep_ends);
Text replace(const Text& text, const Text& old, const Text& replacement, int64_t most);
Text repeat(const Text& text, int64_t times);
// Adds `fill` on a side until the text is `width` wide.
Text pad(const Text& text, int64_t width, Side side, const Text& fill);

Text change_case(const Text& text, Case wanted);
// Lower case, but for the characters for which `starts_word(previous character)` holds, and the
// first.
Text capitalize_words(const Text& text, bool (*starts_word)(char32_t), Case initial);

// Calls `visit(character)` until it returns false, and says whether it never did.
template <class Visit>
bool all_characters(std::string_view text, Visit visit) {
  spend_scanning(text.size());
  for (size_t at = 0; at < text.size();) {
    const Character character = character_at(text, at);
    if (!visit(character)) return false;
    at += character.bytes.size();
  }
  return true;
}

// Replaces each character by what `write(out, character)` appends, with the same origin.
template <class Write>
Text rewrite(const Text& text, Write write) {
  Text result;
  std::string out;
  for (const Text::Piece& piece : text.pieces()) {
    out.clear();
    all_characters(piece.bytes, [&](Character character) {
      write(out, character);
      return true;
    });
    result.append(out, piece.origin);
  }
  return result;
}

}  // namespace synod::jinja
