#pragma once

#include <string>
#include <string_view>

namespace synod::grammar {

// Rewrites what XGrammar reads otherwise than llama.cpp does: the dot, empty alternatives and
// \x escapes. Lines keep their numbers.
std::string gbnf_to_ebnf(std::string_view gbnf);

}  // namespace synod::grammar
