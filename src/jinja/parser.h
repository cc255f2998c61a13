#pragma once

#include <string_view>

#include "jinja/syntax.h"

namespace synod::jinja {

// Throws a TemplateError that starts with `name`.
Block parse(std::string_view source, std::string_view name);

}  // namespace synod::jinja
