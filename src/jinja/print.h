// Values as text, spelled as Python spells them.
#pragma once

#include <string>

#include "jinja/value.h"

namespace synod::jinja {

Text to_text(const Value& value);  // str()
Text repr(const Value& value);
Text join(const List& items, const Text& separator);
// As HTML, unless it is Markup already.
Text escape(const Value& value);

// The shortest digits that read back as the same number: "1.0", "1e+16", "nan".
std::string real_to_string(double real);

}  // namespace synod::jinja
