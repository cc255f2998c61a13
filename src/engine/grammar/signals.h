// Bytes that the grammars of schemas reserve. No token that holds one is ever allowed under a
// grammar, so only our own code can give them to a matcher.
#pragma once

#include <array>

#include "engine/grammar/char_set.h"

namespace synod::grammar {

// Nearly all tokens are made of one of a few alphabets. Wherever a grammar takes every character
// of an alphabet alike, it takes that alphabet's probe too, so that feeding it n probes shows that
// all those tokens of up to n characters fit. The last alphabet includes the others.
inline constexpr size_t kAlphabetCount = 6;
const std::array<CharSet, kAlphabetCount>& alphabets();
constexpr char probe(size_t alphabet) { return static_cast<char>(1 + alphabet); }

// Follows text that the reply's parser would take for a marker. Only a call's own tags accept it,
// so every reading in which that text is part of a value ends there.
inline constexpr char kMarkerSignal = 7;

// Precedes the spelling of a special token. No string accepts it.
inline constexpr char kSpecialSignal = 8;

inline constexpr char kLastSignal = 8;

}  // namespace synod::grammar
