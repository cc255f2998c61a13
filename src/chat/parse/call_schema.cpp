#include "chat/parse/call_schema.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/error.h"
#include "engine/grammar/branches.h"

namespace synod {
namespace {

// None for a number beyond any double, such as the commit 12e4567.
std::optional<Json> read_value(std::string_view json) {
  try {
    return parse_json(json, "value");
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

// The cases of the schema that the call may still belong to.
struct CallSchema::Cases {
  struct Case {
    grammar::Branch branch;
    grammar::Conjunction parameter;
  };

  explicit Cases(const Json& parameters) : schema(parameters, "parameters"), branches(schema) {
    for (grammar::Branch& branch : branches.of({&parameters})) {
      if (branch.types & grammar::kObject) open.push_back({std::move(branch)});
    }
  }

  bool admits(const Case& one, const Json& value) {
    try {
      return branches.admits(one.parameter, value);
    } catch (const Error&) {
      return true;
    }
  }

  grammar::Schema schema;
  grammar::Branches branches;
  std::vector<Case> open;
};

CallSchema::CallSchema(SharedJson tool) : tool_(std::move(tool)) {
  const Json* function = tool_ ? grammar::keyword(*tool_, "function") : nullptr;
  const Json* parameters = function ? grammar::keyword(*function, "parameters") : nullptr;
  try {
    if (parameters) cases_ = std::make_unique<Cases>(*parameters);
  } catch (const Error&) {
    cases_.reset();
  }
}

CallSchema::~CallSchema() = default;

bool CallSchema::declares(const std::string& name) const {
  const auto lists = [&](const Json* part) {
    const Json* properties = grammar::keyword(*part, "properties");
    return properties && properties->contains(name);
  };
  return cases_ && std::ranges::any_of(cases_->open, [&](const Cases::Case& one) {
           return std::ranges::any_of(one.branch.parts, lists);
         });
}

void CallSchema::start(const std::string& name) {
  types_ = grammar::kAnyType;
  if (!cases_) return;
  auto& open = cases_->open;
  try {
    for (Cases::Case& one : open) one.parameter = cases_->branches.member(one.branch, name);
    // A case that does not mention the parameter is not the one that the model has in mind.
    const auto silent = [](const Cases::Case& one) { return one.parameter.empty(); };
    if (!std::ranges::all_of(open, silent)) std::erase_if(open, silent);
    unsigned types = 0;
    for (const Cases::Case& one : open) {
      for (const grammar::Branch& branch : cases_->branches.of(one.parameter))
        types |= branch.types;
    }
    types_ = types;
  } catch (const Error&) {
    cases_.reset();
  }
}

bool CallSchema::allows_type_of(char first) const {
  switch (first) {
    case 'n':
      return types_ & grammar::kNull;
    case 't':
    case 'f':
      return types_ & grammar::kBoolean;
    case '"':
      return types_ & grammar::kString;
    case '[':
      return types_ & grammar::kArray;
    case '{':
      return types_ & grammar::kObject;
    default:
      return types_ & (grammar::kInteger | grammar::kFraction);
  }
}

bool CallSchema::accepts(std::string_view json) {
  const std::optional<Json> value = read_value(json);
  if (!value || !cases_) return value.has_value();
  return std::ranges::any_of(cases_->open,
                             [&](const Cases::Case& one) { return cases_->admits(one, *value); });
}

void CallSchema::end_with_json(std::string_view json) {
  if (!cases_ || cases_->open.size() < 2) return;
  if (const std::optional<Json> value = read_value(json)) end_with(*value);
}

void CallSchema::end_with_string(std::string_view text) {
  if (cases_ && cases_->open.size() >= 2) end_with(Json(text));
}

void CallSchema::end_with(const Json& value) {
  std::vector<Cases::Case> fitting = cases_->open;
  std::erase_if(fitting, [&](const Cases::Case& one) { return !cases_->admits(one, value); });
  if (!fitting.empty()) cases_->open = std::move(fitting);
}

}  // namespace synod
