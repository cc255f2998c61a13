// Python's two kinds of string formatting.
#pragma once

#include "jinja/object.h"

namespace synod::jinja {

Text format_percent(const Text& pattern, const Value& values);        // pattern % values
Text format_braces(const Text& pattern, const Arguments& arguments);  // pattern.format(...)

}  // namespace synod::jinja
