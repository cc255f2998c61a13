#pragma once

#include "jinja/interpreter.h"

namespace synod::jinja {

// A macro, or the `caller` of a call block. Calling it gives what its body prints. The body sees
// the variables around its definition as they are at the time of the call.
class Macro : public Object {
 public:
  Macro(Interpreter& interpreter, const Statement& definition, ScopePtr scope)
      : interpreter_(interpreter), definition_(definition), scope_(std::move(scope)) {}

  std::string_view type_name() const override { return "Macro"; }
  Value attribute(const Value& name) override;
  bool callable() const override { return true; }
  Value call(const Arguments& arguments) override;
  void release() override { scope_.reset(); }

 private:
  void bind_parameters(const Arguments& arguments, const ScopePtr& scope) const;
  void bind_extras(const Arguments& arguments, Scope& scope) const;

  Interpreter& interpreter_;
  const Statement& definition_;
  ScopePtr scope_;
};

}  // namespace synod::jinja
