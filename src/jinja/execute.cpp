// The interpreter's statements.
#include "base/error.h"
#include "jinja/access.h"
#include "jinja/interpreter.h"
#include "jinja/loop.h"
#include "jinja/macro.h"
#include "jinja/print.h"

namespace synod::jinja {

using Type = Statement::Type;
using Flow = Interpreter::Flow;

Flow Interpreter::execute(const Block& block, const ScopePtr& scope, Text& out) {
  const int outer_line = line_;
  const Descent descent;
  Flow flow = Flow::onward;
  for (const Statement& statement : block) {
    line_ = statement.line;
    spend(1);
    flow = execute(statement, scope, out);
    if (flow != Flow::onward) break;
  }
  line_ = outer_line;
  return flow;
}

Flow Interpreter::execute(const Statement& statement, const ScopePtr& scope, Text& out) {
  const auto& expressions = statement.expressions;
  switch (statement.type) {
    case Type::output:
      out.append(to_text(evaluate(expressions[0], scope)));
      break;
    case Type::branch:
      return run_branch(statement, scope, out);
    case Type::loop:
    case Type::recursive_loop:
      return run_loop(statement, evaluate(expressions[1], scope), 0, scope, out);
    case Type::assign:
      assign(expressions[0], evaluate(expressions[1], scope), scope);
      break;
    case Type::assign_block:
    case Type::filter_block:
      return run_captured(statement, scope, out);
    case Type::scope:
      return run_scope(statement, scope, out);
    case Type::macro:
      scope->set(statement.name, make_object<Macro>(*this, statement, scope));
      break;
    case Type::call_block: {
      const Value caller = make_object<Macro>(*this, statement, scope);
      out.append(to_text(call(expressions[0], scope, &caller)));
      break;
    }
    case Type::break_loop:
      return Flow::break_loop;
    case Type::continue_loop:
      return Flow::continue_loop;
  }
  return Flow::onward;
}

Flow Interpreter::run_branch(const Statement& branch, const ScopePtr& scope, Text& out) {
  for (size_t i = 0; i < branch.blocks.size(); ++i) {
    if (i == branch.expressions.size() || evaluate(branch.expressions[i], scope).truthy()) {
      return execute(branch.blocks[i], scope, out);
    }
  }
  return Flow::onward;
}

Flow Interpreter::run_loop(const Statement& loop, const Value& items, size_t depth,
                           const ScopePtr& scope, Text& out) {
  const Value state = make_object<Loop>(*this, loop, iterate(items), depth, scope);
  const Value name = Text("loop");
  const ScopePtr turn = scope_inside(scope);
  // As in Jinja, a turn that `break` or `continue` cuts short does not keep `else` from running.
  bool completed_any = false;
  while (const Value* item = static_cast<Loop&>(state.object()).advance()) {
    turn->clear();
    assign(loop.expressions[0], *item, turn);
    turn->set(name, state);
    const Flow flow = execute(loop.blocks[0], turn, out);
    if (flow == Flow::break_loop) break;
    completed_any |= flow == Flow::onward;
  }
  return completed_any ? Flow::onward : execute(loop.blocks[1], scope_inside(scope), out);
}

Flow Interpreter::run_captured(const Statement& statement, const ScopePtr& scope, Text& out) {
  const ScopePtr inner = scope_inside(scope);
  Text body;
  if (const Flow flow = execute(statement.blocks[0], inner, body); flow != Flow::onward) {
    return flow;
  }
  captured_ = std::move(body);
  const Value value = evaluate(statement.expressions.back(), inner);
  if (statement.type == Type::assign_block) {
    assign(statement.expressions[0], value, scope);
  } else {
    out.append(to_text(value));
  }
  return Flow::onward;
}

Flow Interpreter::run_scope(const Statement& statement, const ScopePtr& scope, Text& out) {
  const ScopePtr inner = scope_inside(scope);
  for (size_t i = 0; i < statement.expressions.size(); i += 2) {
    assign(statement.expressions[i], evaluate(statement.expressions[i + 1], scope), inner);
  }
  return execute(statement.blocks[0], inner, out);
}

void Interpreter::assign(const Expression& target, const Value& value, const ScopePtr& scope) {
  if (target.type == Expression::Type::variable) return scope->set(target.value, value);
  if (target.type == Expression::Type::attribute) {
    const Value owner = evaluate(target.operands[0], scope);
    auto* space = owner.is(Kind::object) ? dynamic_cast<Namespace*>(&owner.object()) : nullptr;
    if (!space) owner.refuse("a namespace to assign in");
    return space->set(target.value, value);
  }
  const Value items = iterate(value);
  if (items.list().size() != target.operands.size()) {
    throw Error("expected {} values to unpack, found {}", target.operands.size(),
                items.list().size());
  }
  for (size_t i = 0; i < target.operands.size(); ++i) {
    assign(target.operands[i], items.list()[i], scope);
  }
}

}  // namespace synod::jinja
