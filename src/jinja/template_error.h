#pragma once

#include <string_view>

#include "base/error.h"

namespace synod::jinja {

// A template that is not valid, or that failed on its input.
class TemplateError : public Error {
 public:
  TemplateError(std::string_view name, int line, std::string_view cause)
      : Error("{}: line {}: {}{}", name, line, cause, is_sentence(cause) ? "" : ".") {}

 private:
  static bool is_sentence(std::string_view text) {
    return text.ends_with('.') || text.ends_with('!') || text.ends_with('?');
  }
};

}  // namespace synod::jinja
