#include "cli/template_variables.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace synod {

TemplateVariables template_variables(const Options& options) {
  if (!options.chat_template_kwargs) return {};
  Json object;
  try {
    object = parse_json(*options.chat_template_kwargs, "JSON");
  } catch (const Error& error) {
    throw UsageError("a JSON object ({})", error.what());
  }
  if (!object.is_object()) throw UsageError("a JSON object");
  TemplateVariables variables;
  for (const auto& [name, value] : object.items()) {
    variables.emplace_back(name, std::make_shared<const Json>(value));
  }
  return variables;
}

}  // namespace synod
