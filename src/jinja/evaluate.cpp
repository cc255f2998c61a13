// The interpreter's expressions.
#include "base/error.h"
#include "jinja/access.h"
#include "jinja/arithmetic.h"
#include "jinja/builtin.h"
#include "jinja/interpreter.h"
#include "jinja/print.h"

namespace synod::jinja {
namespace {

using Type = Expression::Type;

Value look_up(const Value& name, const Scope& scope) {
  if (const Value* found = scope.find(name)) return *found;
  if (const Builtin* function = find_global(name.text().view())) return bind_builtin(*function, {});
  return Undefined{name.text()};
}

Value with_sign(Type sign, const Value& number) {
  return sign == Type::minus ? negate(number) : negate(negate(number));
}

void add_named(Arguments& arguments, const Value& name, const Value& value) {
  if (arguments.named.find(name.text())) {
    throw Error("the argument '{}' is given twice", name.text().view());
  }
  arguments.named.set(name, value);
}

}  // namespace

Value Interpreter::evaluate(const Expression& expression, const ScopePtr& scope) {
  const int outer_line = std::exchange(line_, expression.line);
  const Descent descent;
  Value value = compute(expression, scope);
  line_ = outer_line;
  return value;
}

Value Interpreter::compute(const Expression& expression, const ScopePtr& scope) {
  const auto operand = [&](size_t index) { return evaluate(expression.operands[index], scope); };
  switch (expression.type) {
    case Type::constant:
      return expression.value;
    case Type::variable:
      return look_up(expression.value, *scope);
    case Type::captured:
      return captured_;
    case Type::list:
    case Type::tuple:
    case Type::dict:
    case Type::concatenation:
      return collect(expression, scope);
    case Type::attribute:
      return get_attribute(operand(0), expression.value);
    case Type::item:
    case Type::operation: {
      const Value left = operand(0);
      return (expression.type == Type::item ? get_item : expression.apply)(left, operand(1));
    }
    case Type::slice:
      return slice(expression, scope);
    case Type::call:
      return call(expression, scope);
    case Type::filter:
    case Type::test:
      return apply_builtin(expression, scope);
    case Type::named:
    case Type::spread:
    case Type::spread_named:
      return operand(0);
    case Type::comparison:
      return compare(expression, scope);
    case Type::minus:
    case Type::plus:
      return with_sign(expression.type, operand(0));
    case Type::negation:
      return !operand(0).truthy();
    case Type::conjunction:
    case Type::disjunction: {
      Value left = operand(0);
      return left.truthy() == (expression.type == Type::disjunction) ? left : operand(1);
    }
    case Type::choice: {
      const size_t chosen = operand(0).truthy() ? 1 : 2;
      return chosen < expression.operands.size() ? operand(chosen) : Value();
    }
  }
  return {};
}

Value Interpreter::collect(const Expression& expression, const ScopePtr& scope) {
  List items;
  for (const Expression& operand : expression.operands) items.push(evaluate(operand, scope));
  if (expression.type == Type::concatenation) return join(items, Text());
  if (expression.type != Type::dict) {
    return {std::move(items), expression.type == Type::tuple ? Sequence::tuple : Sequence::list};
  }
  Dict dict;
  for (size_t i = 0; i < items.size(); i += 2) dict.set(items[i], items[i + 1]);
  return dict;
}

Value Interpreter::compare(const Expression& expression, const ScopePtr& scope) {
  Value left = evaluate(expression.operands[0], scope);
  for (const Expression& link : std::span(expression.operands).subspan(1)) {
    Value right = evaluate(link.operands[0], scope);
    if (!link.apply(left, right).truthy()) return false;
    left = std::move(right);
  }
  return true;
}

Value Interpreter::slice(const Expression& expression, const ScopePtr& scope) {
  const Arguments bounds = arguments(expression, scope);
  return get_slice(evaluate(expression.operands[0], scope), bounds[0], bounds[1], bounds[2]);
}

Value Interpreter::apply_builtin(const Expression& expression, const ScopePtr& scope) {
  const std::string_view name = expression.value.text().view();
  const Builtin& builtin = expression.builtin                ? *expression.builtin
                           : expression.type == Type::filter ? filter_named(name)
                                                             : test_named(name);
  const Value subject = evaluate(expression.operands[0], scope);
  return builtin(subject, arguments(expression, scope));
}

Value Interpreter::call(const Expression& expression, const ScopePtr& scope, const Value* caller) {
  const Value callee = evaluate(expression.operands[0], scope);
  Arguments given = arguments(expression, scope);
  if (caller) add_named(given, Text("caller"), *caller);
  return callee.object().call(given);
}

// Every operand after the first.
Arguments Interpreter::arguments(const Expression& expression, const ScopePtr& scope) {
  Arguments result;
  for (const Expression& operand : std::span(expression.operands).subspan(1)) {
    Value value = evaluate(operand, scope);
    if (operand.type == Type::named) {
      add_named(result, operand.value, value);
    } else if (operand.type == Type::spread_named) {
      for (const Dict::Entry& entry : value.dict()) add_named(result, entry.key, entry.value);
    } else if (operand.type == Type::spread) {
      result.positional.extend(iterate(value).list());
    } else {
      result.positional.push(std::move(value));
    }
  }
  return result;
}

}  // namespace synod::jinja
