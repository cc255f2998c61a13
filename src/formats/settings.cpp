#include "formats/settings.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <optional>

#include "base/error.h"
#include "base/text_file.h"
#include "formats/source.h"

namespace synod {
namespace {

// Any dot in `key` may be part of a name, or a step into an object.
const Json* look_up(const Json& node, std::string_view key) {
  if (!node.is_object()) return nullptr;
  for (const auto& [name, value] : node.get_ref<const Json::object_t&>()) {
    if (!key.starts_with(name) || value.is_null()) continue;
    if (key.size() == name.size()) return &value;
    if (key[name.size()] != '.') continue;
    if (const Json* found = look_up(value, key.substr(name.size() + 1))) return found;
  }
  return nullptr;
}

std::string brief(const Json& value) {
  constexpr size_t kLimit = 80;
  std::string text = value.dump(-1, ' ', true, Json::error_handler_t::replace);
  if (text.size() > kLimit) text.replace(kLimit, std::string::npos, "...");
  return text;
}

std::optional<int64_t> as_integer(const Json& value) {
  if (value.is_number_unsigned() && value.get<uint64_t>() > INT64_MAX) return {};
  if (value.is_number_integer()) return value.get<int64_t>();
  if (!value.is_number_float()) return {};
  const auto real = value.get<double>();
  if (real != std::trunc(real) || std::abs(real) > 0x1p53) return {};
  return static_cast<int64_t>(real);
}

std::optional<double> as_number(const Json& value) {
  if (!value.is_number() || std::isnan(value.get<double>())) return {};
  return value.get<double>();
}

std::optional<bool> as_flag(const Json& value) {
  if (!value.is_boolean()) return {};
  return value.get<bool>();
}

std::optional<std::string> as_text(const Json& value) {
  if (!value.is_string()) return {};
  return value.get<std::string>();
}

template <class T>
using Converter = std::optional<T> (*)(const Json&);

const Json& require(const Settings& settings, std::string_view key) {
  if (const Json* value = settings.find(key)) return *value;
  throw ModelError("{}: the setting '{}' is missing.", settings.origin(), settings.full_key(key));
}

template <class T>
T one(const Settings& settings, std::string_view key, Converter<T> convert, const char* kind) {
  const Json& value = require(settings, key);
  if (auto result = convert(value)) return *std::move(result);
  throw ModelError("{}: the setting '{}' is {}, but must be {}.", settings.origin(),
                   settings.full_key(key), brief(value), kind);
}

template <class T>
std::vector<T> many(const Settings& settings, std::string_view key, Converter<T> convert,
                    const char* kind) {
  const Json& value = require(settings, key);
  if (!value.is_array()) return {one(settings, key, convert, kind)};
  std::vector<T> results;
  results.reserve(value.size());
  for (const Json& item : value) {
    auto result = convert(item);
    if (!result) {
      throw ModelError("{}: the setting '{}[{}]' is {}, but must be {}.", settings.origin(),
                       settings.full_key(key), results.size(), brief(item), kind);
    }
    results.push_back(*std::move(result));
  }
  return results;
}

// Rewrites the words that Python's json module has and JSON lacks.
std::string strict_json(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  bool quoted = false;
  while (!text.empty()) {
    size_t step = 1;
    if (!quoted && text.starts_with("NaN")) {
      step = 3;
      result += "null";
    } else if (!quoted && text.starts_with("Infinity")) {
      step = 8;
      result += "1.7976931348623157e308";
    } else {
      if (text[0] == '"') quoted = !quoted;
      if (text[0] == '\\' && text.size() > 1) step = 2;
      result += text.substr(0, step);
    }
    text.remove_prefix(step);
  }
  return result;
}

}  // namespace

Settings::Settings() : Settings(Json::object(), "") {}

Settings::Settings(Json values, std::string origin)
    : values_(std::make_shared<const Json>(std::move(values))), origin_(std::move(origin)) {}

std::string Settings::full_key(std::string_view key) const { return prefix_ + std::string(key); }

Settings Settings::section(std::string_view prefix) const {
  Settings part = *this;
  part.prefix_ = full_key(prefix) + ".";
  return part;
}

// The empty path leads to all of the file's values.
const Json* Settings::find(std::string_view key) const {
  const std::string path = full_key(key);
  return path.empty() ? values_.get() : look_up(*values_, path);
}

std::string Settings::show(std::string_view key) const {
  const Json* value = find(key);
  return value ? brief(*value) : "null";
}

std::vector<std::string> Settings::members(std::string_view key) const {
  const Json* value = find(key);
  if (!value) return {};
  if (!value->is_object()) {
    throw ModelError("{}: the setting '{}' is {}, but must be an object.", origin_, full_key(key),
                     brief(*value));
  }
  std::vector<std::string> names;
  for (const auto& member : value->get_ref<const Json::object_t&>()) names.push_back(member.first);
  return names;
}

int64_t Settings::integer(std::string_view key) const {
  return one(*this, key, as_integer, "a whole number");
}

double Settings::number(std::string_view key) const {
  return one(*this, key, as_number, "a number");
}

bool Settings::flag(std::string_view key) const {
  return one(*this, key, as_flag, "true or false");
}

std::string Settings::text(std::string_view key) const {
  return one(*this, key, as_text, "a string");
}

std::vector<int64_t> Settings::integers(std::string_view key) const {
  return many(*this, key, as_integer, "a whole number");
}

std::vector<double> Settings::numbers(std::string_view key) const {
  return many(*this, key, as_number, "a number");
}

std::vector<std::string> Settings::texts(std::string_view key) const {
  return many(*this, key, as_text, "a string");
}

Settings parse_settings(std::string bytes, const std::string& origin) {
  refuse_placeholder(bytes, origin);
  Json values = as_model_error(
      [&] { return parse_json(strict_json(decode_text(std::move(bytes), origin)), origin); });
  if (!values.is_object()) {
    throw ModelError("{}: holds {}, but must hold a JSON object.", origin, brief(values));
  }
  return {std::move(values), origin};
}

Settings read_settings(const std::filesystem::path& path) {
  return parse_settings(as_model_error([&] { return read_file(path); }), path.string());
}

}  // namespace synod
