// Jinja2, as transformers configures it for chat templates.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "jinja/budget.h"
#include "jinja/value.h"

namespace synod::jinja {

// Cheap to copy, and safe to share between threads. Every failure is a TemplateError that starts
// with the name and the line.
class Template {
 public:
  Template(std::string_view source, std::string name);

  Text render(const Dict& variables, const Limits& limits = {}) const;

 private:
  struct Parsed;
  std::shared_ptr<const Parsed> parsed_;
};

}  // namespace synod::jinja
