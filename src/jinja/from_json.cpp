#include <nlohmann/json.hpp>

#include "jinja/json.h"

namespace synod::jinja {

Value from_json(const Json& json, Origin origin) {
  if (json.is_string()) return Text(json.get_ref<const std::string&>(), origin);
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned()) return Integer{json.get<uint64_t>()};
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number_float()) return json.get<double>();
  if (json.is_array()) {
    List list;
    for (const Json& item : json) list.push(from_json(item, origin));
    return list;
  }
  if (!json.is_object()) return nullptr;
  Dict dict;
  for (const auto& [key, item] : json.get_ref<const Json::object_t&>()) {
    dict.set(Text(key, origin), from_json(item, origin));
  }
  return dict;
}

Value from_json_file(const std::filesystem::path& path) { return from_json(read_json_file(path)); }

}  // namespace synod::jinja
