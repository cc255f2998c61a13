#pragma once

#include <string>
#include <string_view>

namespace synod {

// Rewrites an Oniguruma pattern so that PCRE2 gives it the same meaning. Throws an Error that names
// any construct on which the two differ and which it cannot rewrite.
std::string to_pcre2_syntax(std::string_view pattern);

}  // namespace synod
