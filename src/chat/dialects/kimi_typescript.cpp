#include "chat/dialects/kimi_typescript.h"

#include <algorithm>
#include <functional>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "jinja/json.h"
#include "jinja/print.h"

namespace synod {
namespace {

// Schemas are read as a template's values, because the declaration spells numbers and constants
// as Python does. Their accessors throw an Error for a value of the wrong kind, which gives up.
using jinja::Kind;
using jinja::Text;
using jinja::Value;

Value get(const Value& object, std::string_view key) {
  const Value* found = object.dict().find(key);
  return found ? *found : nullptr;
}

bool has(const Value& object, std::string_view key) { return object.dict().find(key) != nullptr; }
bool is_text(const Value& value, std::string_view text) {
  return value.is(Kind::string) && value.text().view() == text;
}
std::string spelled(const Value& value) { return std::string(jinja::to_text(value).view()); }

template <class Items, class Spell>
std::string joined(const Items& items, std::string_view separator, Spell spell) {
  std::string result;
  std::string_view before;
  for (const auto& item : items)
    result.append(std::exchange(before, separator)).append(spell(item));
  return result;
}

std::string description_lines(const Value& object, const std::string& indent) {
  const Value description = get(object, "description");
  if (!description.truthy()) return {};
  const std::string_view text = description.text().view();
  std::string result;
  for (size_t begin = 0, end = 0; begin <= text.size(); begin = end + 1) {
    end = std::min(text.find('\n', begin), text.size());
    if (end > begin) result.append(indent).append("// ").append(text.substr(begin, end - begin));
    result += '\n';
  }
  return result;
}

// The name of the one type that decides how a schema prints; empty if something else does.
std::string plain_type(const Value& schema) {
  const bool other = has(schema, "$ref") || has(schema, "anyOf") || has(schema, "enum");
  const Value type = get(schema, "type");
  return !other && type.is(Kind::string) ? spelled(type) : "";
}

std::string comment_lines(const Value& schema, const std::string& indent) {
  if (schema.is(Kind::boolean)) return {};
  const std::string type = plain_type(schema);
  std::vector<std::string_view> limits;
  if (type == "string") limits = {"maxLength", "minLength", "pattern"};
  if (type == "number" || type == "integer") limits = {"maximum", "minimum"};
  if (type == "array") limits = {"maxItems", "minItems"};
  std::erase_if(limits, [&](std::string_view key) { return !has(schema, key); });
  const std::string line = joined(limits, ", ", [&](std::string_view key) {
    return fmt::format("{}: {}", key, spelled(get(schema, key)));
  });
  return description_lines(schema, indent) + (line.empty() ? "" : indent + "// " + line + "\n");
}

std::string default_line(const Value& schema, const std::string& indent) {
  const Value value = schema.is(Kind::dict) ? get(schema, "default") : nullptr;
  if (value.is(Kind::none)) return {};
  const Text text = value.is_number()
                        ? jinja::to_text(value)
                        : to_json(value, {.after_item = Text(", "), .after_key = Text(": ")});
  return fmt::format("{}// Default: {}\n", indent, text.view());
}

std::string enum_type(const Value& schema) {
  Value type = get(schema, "type");
  if (type.is(Kind::list)) {
    const jinja::List& names = type.list();
    const bool nullable =
        names.size() == 2 && (is_text(names[0], "null") || is_text(names[1], "null"));
    if (names.size() != 1 && !nullable) throw Error("an enum has several types");
    type = Value(names[nullable && is_text(names[0], "null") ? 1 : 0]);
  }
  return joined(get(schema, "enum").list(), " | ", [&](const Value& item) {
    const bool at_odds = (is_text(type, "string") && !item.is(Kind::string)) ||
                         (is_text(type, "number") && !item.is_number()) ||
                         (is_text(type, "integer") && !item.is_whole()) ||
                         (is_text(type, "boolean") && !item.is(Kind::boolean));
    if (at_odds && !item.is(Kind::none)) throw Error("an enum is at odds with its type");
    return item.is(Kind::string) ? '"' + spelled(item) + '"' : spelled(item);
  });
}

std::string listed_type(const Value& type) {
  std::string name = spelled(type);
  if (name == "integer") return "number";
  if (name == "object") return "{}";
  if (name == "array") return "Array<any>";
  if (name == "string" || name == "number" || name == "boolean" || name == "null") return name;
  throw Error("'{}' is not a type", name);
}

std::string braced(const std::vector<std::string>& fields, const std::string& indent) {
  if (fields.empty()) return "{}";
  return fmt::format("{{\n{}\n{}}}", joined(fields, ",\n", std::identity()), indent);
}

// Writes one function. A `$defs` counts from where it is met, so the order of visits matters:
// an object's definitions, its additional properties, and then its properties by name.
class FunctionWriter {
 public:
  std::string write(const Value& function) {
    const Value given = get(function, "parameters");
    const Value parameters = given.truthy() ? given : Value(jinja::Dict());
    std::vector<std::string> fields = fields_of(parameters, "  ");
    std::string argument = braced(fields, "");
    std::string text;
    if (refers_to_root_) {
      // Here the vendor keeps required and optional fields mixed, and omits additional ones.
      fields.clear();
      for (Field& field : properties_of(parameters, "  ")) fields.push_back(std::move(field.text));
      text = "interface parameters " + braced(fields, "") + "\n";
      argument = "parameters";
    }
    // A copy, because printing one may meet more.
    const std::vector definitions(definitions_.begin(), definitions_.end());
    for (const auto& [name, schema] : definitions) {
      text += fmt::format("{}interface {} {}\n", description_lines(schema, ""), spelled(name),
                          type_of(schema, ""));
    }
    return fmt::format("{}{}type {} = (_: {}) => any;\n", text, description_lines(function, ""),
                       spelled(get(function, "name")), argument);
  }

 private:
  struct Field {
    std::string text;
    bool required;
  };

  std::string type_of(const Value& schema, const std::string& indent) {
    if (schema.is(Kind::boolean)) return schema.truthy() ? "any" : "null";
    if (schema.dict().empty()) return "any";
    if (has(schema, "$ref")) return reference(spelled(get(schema, "$ref")));
    if (has(schema, "anyOf")) {
      return joined(get(schema, "anyOf").list(), " | ",
                    [&](const Value& choice) { return type_of(choice, indent); });
    }
    if (has(schema, "enum")) return enum_type(schema);
    const Value type = get(schema, "type");
    if (type.is(Kind::list)) return joined(type.list(), " | ", listed_type);
    if (!type.is(Kind::string)) throw Error("a schema has no type");
    if (is_text(type, "object")) return braced(fields_of(schema, indent + "  "), indent);
    if (is_text(type, "array")) return array_of(get(schema, "items"), indent);
    return is_text(type, "integer") ? "number" : spelled(type);
  }

  std::string reference(const std::string& path) {
    if (path == "#") {
      refers_to_root_ = true;
      return "parameters";
    }
    std::string name = path.substr(path.rfind('/') + 1);
    const Value* target = path.starts_with("#/$defs/") ? definitions_.find(name) : nullptr;
    if (!target || !target->is(Kind::dict)) throw Error("'{}' is not a definition", path);
    return name;
  }

  std::string array_of(const Value& item, const std::string& indent) {
    if (!item.truthy()) return "Array<any>";
    const std::string inner = indent + "  ";
    const std::string comments = comment_lines(item, inner);
    if (comments.empty()) return "Array<" + type_of(item, indent) + ">";
    return fmt::format("Array<\n{}{}{}\n{}>", comments, inner, type_of(item, inner), indent);
  }

  std::vector<Field> properties_of(const Value& object, const std::string& indent) {
    std::vector<Field> fields;
    if (!has(object, "properties")) return fields;
    const Value names = has(object, "required") ? get(object, "required") : Value(jinja::List());
    std::set<std::string> required;
    for (const Value& name : names.list()) required.insert(spelled(name));
    const Value properties = get(object, "properties");
    for (const auto& [name, schema] : properties.dict()) {
      const bool is_required = required.contains(spelled(name));
      fields.push_back({fmt::format("{}{}{}{}{}: {}", comment_lines(schema, indent),
                                    default_line(schema, indent), indent, spelled(name),
                                    is_required ? "" : "?", type_of(schema, indent)),
                        is_required});
    }
    return fields;
  }

  std::vector<std::string> fields_of(const Value& object, const std::string& indent) {
    if (const Value definitions = get(object, "$defs"); definitions.truthy()) {
      for (const auto& [name, schema] : definitions.dict()) definitions_.set(name, schema);
    }
    const Value additional = get(object, "additionalProperties");
    std::optional<std::string> rest;
    if (additional.is(Kind::boolean)) {
      rest = additional.truthy() ? "any" : "never";
    } else if (!additional.is(Kind::none)) {
      rest = type_of(additional, indent);
    }
    std::vector<Field> properties = properties_of(object, indent);
    std::stable_partition(properties.begin(), properties.end(), std::mem_fn(&Field::required));
    std::vector<std::string> fields;
    for (Field& field : properties) fields.push_back(std::move(field.text));
    if (rest) fields.push_back(indent + "[k: string]: " + *rest);
    return fields;
  }

  jinja::Dict definitions_;
  bool refers_to_root_ = false;
};

}  // namespace

std::optional<std::string> typescript_declaration(const std::vector<SharedJson>& tools) {
  std::string functions;
  for (size_t i = 0; i < tools.size(); ++i) {
    try {
      const Value tool = jinja::from_json(*tools[i]);
      const Value function = get(tool, "function");
      // The vendor skips a function that lacks its `type`, which the model could then never call.
      const bool is_function = !has(tool, "type") || is_text(get(tool, "type"), "function");
      if (is_function && function.truthy()) {
        functions += FunctionWriter().write(function);
      }
    } catch (const Error& error) {
      log::debug("Tools are declared as JSON, because tools[{}] has no TypeScript form: {}", i,
                 error.what());
      return std::nullopt;
    }
  }
  if (functions.empty()) return std::nullopt;
  return "# Tools\n\n## functions\nnamespace functions {\n" + functions + "}\n";
}

}  // namespace synod
