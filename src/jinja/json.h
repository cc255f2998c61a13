// Between JSON and a template's values.
#pragma once

#include <filesystem>
#include <optional>

#include "base/json.h"
#include "jinja/value.h"

namespace synod::jinja {

// Every string in the result has `origin`, keys too.
Value from_json(const Json& json, Origin origin = kFromTemplate);
Value from_json_file(const std::filesystem::path& path);

// The options of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;  // none keeps it on one line
  Text after_item;
  Text after_key;
};

Text to_json(const Value& value, const JsonStyle& style);

}  // namespace synod::jinja
