#include "engine/grammar/signals.h"

namespace synod::grammar {

const std::array<CharSet, kAlphabetCount>& alphabets() {
  static const std::array<CharSet, kAlphabetCount> sets = [] {
    const CharSet lower{{'a', 'z'}};
    const CharSet latin = lower | CharSet{{'A', 'Z'}};
    const CharSet words = latin | (CharSet::beyond_ascii() - CharSet::white_space());
    const CharSet space = CharSet::of(" ");
    // What is left out starts an escape, or ends a string or a tagged value.
    const CharSet plain = words | (CharSet{{' ', '~'}} - CharSet::of("\"\\<"));
    return std::array{lower, latin, latin | space, words, words | space, plain};
  }();
  return sets;
}

}  // namespace synod::grammar
