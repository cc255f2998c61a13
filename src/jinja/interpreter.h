#pragma once

#include "jinja/object.h"
#include "jinja/scope.h"
#include "jinja/syntax.h"

namespace synod::jinja {

// Runs one parsed template once, under a Budget and an ObjectPool. Expressions are in evaluate.cpp
// and statements in execute.cpp.
class Interpreter {
 public:
  enum class Flow { onward, break_loop, continue_loop };

  // Appends what the block prints to `out`.
  Flow execute(const Block& block, const ScopePtr& scope, Text& out);
  Value evaluate(const Expression& expression, const ScopePtr& scope);
  // Runs a `for` statement over `items`. A recursive one comes back here, one `depth` further.
  Flow run_loop(const Statement& loop, const Value& items, size_t depth, const ScopePtr& scope,
                Text& out);
  void assign(const Expression& target, const Value& value, const ScopePtr& scope);

  // After an Error, the line that caused it.
  int line() const { return line_; }

 private:
  Flow execute(const Statement& statement, const ScopePtr& scope, Text& out);
  Flow run_branch(const Statement& branch, const ScopePtr& scope, Text& out);
  Flow run_captured(const Statement& statement, const ScopePtr& scope, Text& out);
  Flow run_scope(const Statement& statement, const ScopePtr& scope, Text& out);

  Value compute(const Expression& expression, const ScopePtr& scope);
  Value collect(const Expression& expression, const ScopePtr& scope);
  Value compare(const Expression& expression, const ScopePtr& scope);
  Value slice(const Expression& expression, const ScopePtr& scope);
  Value apply_builtin(const Expression& expression, const ScopePtr& scope);
  Value call(const Expression& expression, const ScopePtr& scope, const Value* caller = nullptr);
  Arguments arguments(const Expression& expression, const ScopePtr& scope);

  int line_ = 1;
  Text captured_;  // set just before the filters of a block are evaluated
};

}  // namespace synod::jinja
