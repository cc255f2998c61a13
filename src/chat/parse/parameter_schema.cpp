#include "chat/parse/parameter_schema.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "text/pattern.h"

namespace synod {
namespace {

enum Type : unsigned { kNull = 1, kBool = 2, kNumber = 4, kString = 8, kArray = 16, kObject = 32 };
constexpr unsigned kAnyType = 63;

const Json kAnything = true;
const Json kNoItems = Json::array();
const Json::object_t kNoMembers;

const Json* member(const Json& object, const std::string& key) {
  const auto found = object.find(key);
  return found == object.end() ? nullptr : &*found;
}

const Json& items_of(const Json& schema, const std::string& key) {
  const Json* list = member(schema, key);
  return list && list->is_array() ? *list : kNoItems;
}

const Json::object_t& members_of(const Json& schema, const std::string& key) {
  const Json* object = member(schema, key);
  return object && object->is_object() ? object->get_ref<const Json::object_t&>() : kNoMembers;
}

// NaN if it is absent, with which every comparison is false.
double number_of(const Json& schema, const std::string& key) {
  const Json* number = member(schema, key);
  return number && number->is_number() ? number->get<double>()
                                       : std::numeric_limits<double>::quiet_NaN();
}

bool within(double value, const Json& schema, const std::string& low, const std::string& high) {
  return !(value < number_of(schema, low) || value > number_of(schema, high));
}

unsigned type_named(const Json& name) {
  if (name == "null") return kNull;
  if (name == "boolean") return kBool;
  if (name == "number" || name == "integer") return kNumber;
  if (name == "string") return kString;
  if (name == "array") return kArray;
  return name == "object" ? kObject : kAnyType;
}

unsigned type_of(const Json& value) { return type_named(value.type_name()); }

bool has_type(const Json& value, const Json& name) {
  if (!(type_named(name) & type_of(value))) return false;
  return name != "integer" || std::fmod(value.get<double>(), 1) == 0;
}

// Unlike ==, it ignores the order of keys.
bool same(const Json& a, const Json& b) {
  if (a.is_array() && b.is_array()) return std::equal(a.begin(), a.end(), b.begin(), b.end(), same);
  if (!a.is_object() || !b.is_object()) return a == b;
  return a.size() == b.size() &&
         std::ranges::all_of(a.get_ref<const Json::object_t&>(), [&](const auto& entry) {
           const Json* other = member(b, entry.first);
           return other && same(entry.second, *other);
         });
}

bool matches(const std::string& pattern, const std::string& text) {
  bool found = false;
  try {
    Pattern(pattern).find_all(text, [&](TextRange) { found = true; });
  } catch (const Error&) {
    return true;
  }
  return found;
}

std::string percent_decoded(std::string_view text) {
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    unsigned char byte = text[i];
    const char* digits = text.data() + i + 1;
    if (byte == '%' && i + 2 < text.size() &&
        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2) {
      i += 2;
    }
    result += static_cast<char>(byte);
  }
  return result;
}

// The schemas that `schema` itself gives to a member with this name.
std::vector<const Json*> named_schemas(const Json& schema, const std::string& name) {
  std::vector<const Json*> found;
  const Json* properties = member(schema, "properties");
  if (const Json* own = properties ? member(*properties, name) : nullptr) found.push_back(own);
  for (const auto& [pattern, own] : members_of(schema, "patternProperties")) {
    if (matches(pattern, name)) found.push_back(&own);
  }
  return found;
}

std::vector<const Json*> additional_schemas(const Json& schema, const std::string&) {
  const Json* own = member(schema, "additionalProperties");
  return own ? std::vector{own} : std::vector<const Json*>();
}

// One question about a schema. References can form cycles, or a tree that doubles at every level.
class Walk {
 public:
  explicit Walk(const Json& root) : root_(root) {}

  // One schema made of all that `pick` finds for a member of the object; null if it finds none.
  Json gather(const Json& schema, const std::string& name, decltype(named_schemas) pick,
              int depth = 0) {
    if (!enter(schema, depth)) return nullptr;
    Json all = Json::array();
    const auto add = [&](Json& list, const Json& part) {
      if (Json found = gather(part, name, pick, depth + 1); !found.is_null()) {
        list.push_back(std::move(found));
      }
    };
    for (const Json* own : pick(schema, name)) all.push_back(*own);
    add(all, target(schema));
    for (const Json& part : items_of(schema, "allOf")) add(all, part);
    for (const char* keyword : {"anyOf", "oneOf"}) {
      Json any = Json::array();
      for (const Json& part : items_of(schema, keyword)) add(any, part);
      if (!any.empty()) all.push_back(Json::object({{"anyOf", std::move(any)}}));
    }
    return all.empty() ? Json() : Json::object({{"allOf", std::move(all)}});
  }

  unsigned types(const Json& schema, int depth = 0) {
    if (schema == false) return 0;
    if (!enter(schema, depth)) return kAnyType;
    const auto inner = [&](const Json& part) { return types(part, depth + 1); };
    unsigned result = inner(target(schema));
    const auto narrow = [&](const char* keyword, const auto& types_of_item) {
      const Json& items = items_of(schema, keyword);
      unsigned any = items.empty() ? kAnyType : 0;
      for (const Json& item : items) any |= types_of_item(item);
      result &= any;
    };
    if (const Json* type = member(schema, "type")) result &= type_named(*type);
    if (const Json* constant = member(schema, "const")) result &= type_of(*constant);
    narrow("type", type_named);
    narrow("enum", type_of);
    narrow("anyOf", inner);
    narrow("oneOf", inner);
    for (const Json& part : items_of(schema, "allOf")) result &= inner(part);
    return result;
  }

  bool accepts(const Json& schema, const Json& value, int depth = 0) {
    if (schema == false) return false;
    if (!enter(schema, depth)) return true;
    const auto fits = [&](const Json& part) { return accepts(part, value, depth + 1); };
    const auto any = [&](const char* keyword, const auto& test) {
      const Json& items = items_of(schema, keyword);
      return items.empty() || std::any_of(items.begin(), items.end(), test);
    };
    const auto is_type = [&](const Json& name) { return has_type(value, name); };
    const auto is_value = [&](const Json& other) { return same(value, other); };
    const auto holds = [&](const char* keyword, const auto& test) {
      const Json* argument = member(schema, keyword);
      return !argument || test(*argument);
    };
    const Json& all = items_of(schema, "allOf");
    const Json& one = items_of(schema, "oneOf");
    return holds("type", is_type) && any("type", is_type) && holds("const", is_value) &&
           any("enum", is_value) && fits(target(schema)) && any("anyOf", fits) &&
           std::all_of(all.begin(), all.end(), fits) &&
           (one.empty() || std::count_if(one.begin(), one.end(), fits) == 1) &&
           holds("not", std::not_fn(fits)) &&
           holds("if",
                 [&](const Json& test) { return holds(fits(test) ? "then" : "else", fits); }) &&
           (!value.is_number() || accepts_number(schema, value.get<double>())) &&
           (!value.is_string() || accepts_string(schema, value.get_ref<const std::string&>())) &&
           (!value.is_array() || accepts_array(schema, value, depth + 1)) &&
           (!value.is_object() || accepts_object(schema, value, depth + 1));
  }

 private:
  bool enter(const Json& schema, int depth) {
    return schema.is_object() && depth < kMaxJsonDepth && steps_left_-- > 0;
  }

  const Json& target(const Json& schema) const {
    const Json* reference = member(schema, "$ref");
    if (!reference || !reference->is_string()) return kAnything;
    const std::string path = percent_decoded(reference->get_ref<const std::string&>());
    try {
      return path.starts_with('#') ? root_.at(Json::json_pointer(path.substr(1))) : kAnything;
    } catch (const Json::exception&) {
      return kAnything;
    }
  }

  static bool accepts_number(const Json& schema, double number) {
    return within(number, schema, "minimum", "maximum") &&
           !(number <= number_of(schema, "exclusiveMinimum")) &&
           !(number >= number_of(schema, "exclusiveMaximum")) &&
           !(std::abs(std::fmod(number / number_of(schema, "multipleOf"), 1)) > 0);
  }

  static bool accepts_string(const Json& schema, const std::string& text) {
    const auto length =
        std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
    const Json* pattern = member(schema, "pattern");
    return within(static_cast<double>(length), schema, "minLength", "maxLength") &&
           (!pattern || !pattern->is_string() || matches(pattern->get<std::string>(), text));
  }

  bool accepts_array(const Json& schema, const Json& array, int depth) {
    const Json& first = items_of(schema, "prefixItems");
    const Json* rest = member(schema, "items");
    const Json* unique = member(schema, "uniqueItems");
    for (size_t i = 0; i < array.size(); ++i) {
      const Json* own = i < first.size() ? &first[i] : rest;
      if (own && !accepts(*own, array[i], depth)) return false;
      for (size_t j = 0; unique && *unique == true && j < i && steps_left_-- > 0; ++j) {
        if (same(array[i], array[j])) return false;
      }
    }
    return within(static_cast<double>(array.size()), schema, "minItems", "maxItems");
  }

  bool accepts_object(const Json& schema, const Json& object, int depth) {
    for (const Json& name : items_of(schema, "required")) {
      if (name.is_string() && !member(object, name.get<std::string>())) return false;
    }
    const Json* names = member(schema, "propertyNames");
    for (const auto& [name, value] : object.get_ref<const Json::object_t&>()) {
      if (names && !accepts(*names, name, depth)) return false;
      std::vector<const Json*> schemas = named_schemas(schema, name);
      if (schemas.empty()) schemas = additional_schemas(schema, name);
      for (const Json* own : schemas) {
        if (!accepts(*own, value, depth)) return false;
      }
    }
    return within(static_cast<double>(object.size()), schema, "minProperties", "maxProperties");
  }

  const Json& root_;
  int64_t steps_left_ = 20'000;
};

}  // namespace

ParameterSchema::ParameterSchema(SharedJson tool, std::string_view name) {
  const Json* function = tool ? member(*tool, "function") : nullptr;
  const Json* parameters = function ? member(*function, "parameters") : nullptr;
  root_ = SharedJson(std::move(tool), parameters ? parameters : &kAnything);

  Json schema = Walk(*root_).gather(*root_, std::string(name), named_schemas);
  declared_ = !schema.is_null();
  if (!declared_) schema = Walk(*root_).gather(*root_, std::string(name), additional_schemas);
  types_ = Walk(*root_).types(schema);
  schema_ = std::make_shared<const Json>(std::move(schema));
}

bool ParameterSchema::allows_type_of(char first) const {
  switch (first) {
    case 'n':
      return types_ & kNull;
    case 't':
    case 'f':
      return types_ & kBool;
    case '"':
      return types_ & kString;
    case '[':
      return types_ & kArray;
    case '{':
      return types_ & kObject;
    default:
      return types_ & kNumber;
  }
}

bool ParameterSchema::accepts(std::string_view json) const {
  try {
    return Walk(*root_).accepts(*schema_, parse_json(json, "value"));
  } catch (const Error&) {
    return false;  // a number beyond any double, such as the commit 12e4567
  }
}

}  // namespace synod
