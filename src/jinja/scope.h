#pragma once

#include <memory>

#include "jinja/value.h"

namespace synod::jinja {

// Variables. The template, a loop's turn, a macro call and a block each have a scope; `if` has
// none. An assignment stays in its own scope, and a look-up goes outwards.
class Scope {
 public:
  explicit Scope(std::shared_ptr<Scope> outer = nullptr) : outer_(std::move(outer)) {}

  void set(const Value& name, Value value) { variables_.set(name, std::move(value)); }
  void clear() { variables_ = {}; }

  const Value* find(const Value& name) const {
    for (const Scope* scope = this; scope; scope = scope->outer_.get()) {
      if (const Value* found = scope->variables_.find(name)) return found;
    }
    return nullptr;
  }

 private:
  std::shared_ptr<Scope> outer_;
  Dict variables_;
};

// Shared, because a macro keeps the scope that it was defined in.
using ScopePtr = std::shared_ptr<Scope>;

inline ScopePtr scope_inside(const ScopePtr& outer) { return std::make_shared<Scope>(outer); }

}  // namespace synod::jinja
