#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace synod {

// Named values from a JSON file or from GGUF metadata. A key is a dotted path:
// "rope_scaling.factor" finds a nested object's member or a flat GGUF key alike. Null counts as
// absent.
//
// A getter throws a ModelError that names the file and the whole key when the value is absent or
// of another type. Copies are cheap and share the values.
class Settings {
 public:
  Settings();  // has no keys
  Settings(Json values, std::string origin);

  // The file that the values came from.
  const std::string& origin() const { return origin_; }
  // The key as the file spells it, for messages.
  std::string full_key(std::string_view key) const;
  // The keys under "prefix.", which may be none.
  Settings section(std::string_view prefix) const;

  bool has(std::string_view key) const { return find(key) != nullptr; }
  const Json* find(std::string_view key) const;
  // The value as short JSON, "null" if it is absent: for messages.
  std::string show(std::string_view key) const;
  // The names in the object at `key`; none if it is absent.
  std::vector<std::string> members(std::string_view key) const;

  int64_t integer(std::string_view key) const;  // takes a whole float, such as 64.0
  double number(std::string_view key) const;
  bool flag(std::string_view key) const;
  std::string text(std::string_view key) const;

  // A single value counts as a list of one.
  std::vector<int64_t> integers(std::string_view key) const;
  std::vector<double> numbers(std::string_view key) const;
  std::vector<std::string> texts(std::string_view key) const;

 private:
  std::shared_ptr<const Json> values_;
  std::string origin_;
  std::string prefix_;
};

// A JSON object as Python writes it, in any encoding that `decode_text` takes. NaN counts as
// absent, and Infinity as the largest number. Throws a ModelError that names the file.
Settings parse_settings(std::string bytes, const std::string& origin);
Settings read_settings(const std::filesystem::path& path);

}  // namespace synod
