// Steps that split a text into words, across which no token reaches.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "text/pattern.h"

namespace synod {

// Takes a word, which is never empty. `first` says that it starts the whole text.
using WordSink = std::function<void(std::string_view word, bool first)>;
using PreTokenizer = std::function<void(std::string_view text, bool first, const WordSink& sink)>;

// What becomes of a pattern's matches.
enum class SplitBehavior { isolated, removed, merged_with_previous, merged_with_next, contiguous };

// `invert` treats the text between matches as the matches.
PreTokenizer split_on(Pattern pattern, SplitBehavior behavior = SplitBehavior::isolated,
                      bool invert = false);

// Puts `prefix` before each word that lacks it, or only before the text's first.
PreTokenizer ensure_prefix(std::string prefix, bool first_only = false);

// Writes `mark` for each space.
PreTokenizer mark_spaces(std::string mark);

// The pattern that tokenizer.json's ByteLevel step implies.
inline constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

}  // namespace synod
