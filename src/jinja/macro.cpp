#include "jinja/macro.h"

#include <algorithm>

#include "base/error.h"

namespace synod::jinja {

Value Macro::attribute(const Value& name) {
  return name.text().view() == "name" ? definition_.name : Object::attribute(name);
}

Value Macro::call(const Arguments& arguments) {
  const ScopePtr scope = scope_inside(scope_);
  bind_extras(arguments, *scope);
  bind_parameters(arguments, scope);
  Text out;
  interpreter_.execute(definition_.blocks[0], scope, out);
  return out;
}

void Macro::bind_parameters(const Arguments& arguments, const ScopePtr& scope) const {
  for (size_t i = 0; i < definition_.parameters.size(); ++i) {
    const auto& [name, fallback] = definition_.parameters[i];
    const Value* given =
        i < arguments.positional.size() ? &arguments[i] : arguments.named.find(name);
    scope->set(name, given      ? *given
                     : fallback ? interpreter_.evaluate(*fallback, scope)
                                : Undefined{name});
  }
}

// The arguments that no parameter takes.
void Macro::bind_extras(const Arguments& arguments, Scope& scope) const {
  const std::span parameters(definition_.parameters);
  const MacroExtras& extras = definition_.extras;
  const size_t filled = std::min(parameters.size(), arguments.positional.size());

  List varargs;
  for (size_t i = filled; i < arguments.positional.size(); ++i) varargs.push(arguments[i]);
  if (!varargs.empty() && !extras.varargs) {
    throw Error("'{}' takes at most {} arguments", definition_.name.view(), parameters.size());
  }
  if (extras.varargs) scope.set(Text("varargs"), {std::move(varargs), Sequence::tuple});
  if (extras.caller) scope.set(Text("caller"), Undefined{Text("caller")});

  Dict kwargs;
  for (const auto& [key, value] : arguments.named) {
    const std::string_view name = key.text().view();
    const auto takes_it = [&](const Parameter& parameter) { return parameter.name.view() == name; };
    spend(parameters.size());
    if (std::ranges::any_of(parameters.subspan(filled), takes_it)) continue;
    if (extras.caller && name == "caller") {
      scope.set(key, value);
    } else if (extras.kwargs) {
      kwargs.set(key, value);
    } else {
      throw Error("'{}' has no free parameter '{}'", definition_.name.view(), name);
    }
  }
  if (extras.kwargs) scope.set(Text("kwargs"), std::move(kwargs));
}

}  // namespace synod::jinja
