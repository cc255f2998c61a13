#include "chat/json_values.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace synod {
namespace {

// From a tool or a call in OpenAI's shape.
std::optional<std::string> function_text(const SharedJson& object, const char* key) {
  if (!object || !object->contains("function")) return std::nullopt;
  const Json& function = object->at("function");
  if (!function.contains(key) || !function.at(key).is_string()) return std::nullopt;
  return function.at(key).get<std::string>();
}

}  // namespace

SharedJson shared_json(std::string_view text) {
  return std::make_shared<const Json>(parse_json(text, "value"));
}

SharedJson json_string(std::string_view text) { return std::make_shared<const Json>(text); }

SharedJson json_member(std::string_view key, std::string_view text) {
  return std::make_shared<const Json>(Json::object({{key, text}}));
}

std::optional<bool> as_flag(const SharedJson& value) {
  return value && value->is_boolean() ? std::optional(value->get<bool>()) : std::nullopt;
}

bool is_object(const SharedJson& value) { return value && value->is_object(); }

std::string as_text(const SharedJson& value) {
  if (!value || value->is_null()) return {};
  return value->is_string() ? value->get<std::string>()
                            : value->dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::optional<std::string> sent_arguments(const ToolCall& call) {
  std::optional<std::string> text = function_text(call.sent, "arguments");
  try {
    if (text && call.arguments && parse_json(*text, "arguments") == *call.arguments) return text;
  } catch (const Error&) {
    // Blank text stands for an empty object.
  }
  return std::nullopt;
}

std::optional<std::string> function_name(const SharedJson& tool) {
  return function_text(tool, "name");
}

void default_thinking(Conversation& conversation, bool thinking) {
  auto& variables = conversation.variables;
  variables.emplace(variables.begin(), "thinking", std::make_shared<const Json>(thinking));
}

ToolsByName tools_by_name(const std::vector<SharedJson>& tools) {
  ToolsByName result;
  for (const SharedJson& tool : tools) {
    if (auto name = function_name(tool)) result.emplace(std::move(*name), tool);
  }
  return result;
}

}  // namespace synod
