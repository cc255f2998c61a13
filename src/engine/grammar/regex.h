#pragma once

#include <string_view>

#include "engine/grammar/automaton.h"

namespace synod::grammar {

// The texts in which an ECMAScript pattern finds a match, anywhere unless it is anchored. Throws
// Inexpressible for bad syntax, back-references, \b, \p, flags, and look-arounds other than
// look-aheads that follow a leading ^.
Automaton search_pattern(std::string_view pattern);

}  // namespace synod::grammar
