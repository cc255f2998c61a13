#include "jinja/expression_parser.h"

#include <algorithm>

#include "base/error.h"
#include "jinja/arithmetic.h"
#include "jinja/builtin.h"
#include "jinja/compare.h"

namespace synod::jinja {
namespace {

using Lex = Lexeme::Type;
using Operand = const Value&;

// From the loosest to the tightest. All group from the left, even the power.
enum Precedence { kOr, kAnd, kNot, kCompare, kSum, kConcatenate, kProduct, kPower };

struct Operator {
  std::string_view word;
  Precedence precedence;
  Value (*apply)(Operand, Operand) = nullptr;
  Expression::Type type = Expression::Type::operation;
};

constexpr Operator kOperators[] = {
    {"or", kOr, nullptr, Expression::Type::disjunction},
    {"and", kAnd, nullptr, Expression::Type::conjunction},
    {"==", kCompare, [](Operand a, Operand b) -> Value { return equal(a, b); }},
    {"!=", kCompare, [](Operand a, Operand b) -> Value { return !equal(a, b); }},
    {"<", kCompare, [](Operand a, Operand b) -> Value { return std::is_lt(order(a, b)); }},
    {"<=", kCompare, [](Operand a, Operand b) -> Value { return std::is_lteq(order(a, b)); }},
    {">", kCompare, [](Operand a, Operand b) -> Value { return std::is_gt(order(a, b)); }},
    {">=", kCompare, [](Operand a, Operand b) -> Value { return std::is_gteq(order(a, b)); }},
    {"in", kCompare, [](Operand a, Operand b) -> Value { return contains(b, a); }},
    {"not", kCompare, [](Operand a, Operand b) -> Value { return !contains(b, a); }},  // not in
    {"+", kSum, add},
    {"-", kSum, subtract},
    {"~", kConcatenate, nullptr, Expression::Type::concatenation},
    {"*", kProduct, multiply},
    {"/", kProduct, divide},
    {"//", kProduct, floor_divide},
    {"%", kProduct, modulo},
    {"**", kPower, power},
};

const Operator* next_operator(const Cursor& cursor) {
  for (const Operator& candidate : kOperators) {
    if (cursor.at(candidate.word)) return &candidate;
  }
  return nullptr;
}

// Whether a test's one argument follows without brackets, as in `is divisibleby 3`.
bool at_bare_argument(const Cursor& cursor) {
  if (cursor.at(Lex::name)) {
    return !cursor.at("else") && !cursor.at("or") && !cursor.at("and") && !cursor.at("if");
  }
  return cursor.at(Lex::string) || cursor.at(Lex::integer) || cursor.at(Lex::real) ||
         cursor.at("[") || cursor.at("{");
}

}  // namespace

Expression ExpressionParser::node(Type type, Value value) const {
  return {.type = type, .line = cursor_.line(), .value = std::move(value)};
}

Expression ExpressionParser::around(Type type, Expression&& operand, Value value) const {
  Expression parent = node(type, std::move(value));
  attach(parent, std::move(operand));
  return parent;
}

// A chain such as `a + b + ...` grows the tree without recursing here, so its height is counted.
void ExpressionParser::attach(Expression& parent, Expression&& operand) const {
  parent.height = std::max(parent.height, operand.height + 1);
  cursor_.check_depth(parent.height);
  parent.operands.push_back(std::move(operand));
}

Text ExpressionParser::name() { return Text(cursor_.expect(Lex::name, "a name").text); }

Expression ExpressionParser::expression() {
  const Cursor::Level level(cursor_);
  Expression result = binary(kOr);
  while (cursor_.accept("if")) {
    Expression choice = around(Type::choice, binary(kOr));
    attach(choice, std::move(result));
    if (cursor_.accept("else")) attach(choice, expression());
    result = std::move(choice);
  }
  return result;
}

Expression ExpressionParser::expressions(bool choices) {
  const auto one = [&] { return choices ? expression() : binary(kOr); };
  Expression first = one();
  if (!cursor_.at(",")) return first;
  Expression tuple = around(Type::tuple, std::move(first));
  while (cursor_.accept(",") && !cursor_.at(Lex::close) && !cursor_.at(")")) attach(tuple, one());
  return tuple;
}

Expression ExpressionParser::target() {
  const Cursor::Level level(cursor_);
  Expression tuple = node(Type::tuple);
  do {
    if (!tuple.operands.empty() && (cursor_.at("in") || cursor_.at("=") || cursor_.at(")"))) break;
    Expression one;
    if (cursor_.accept("(")) {
      one = target();
      cursor_.expect(")");
    } else {
      one = literal();
      if (one.type != Type::variable) cursor_.fail("a constant cannot be assigned to");
      if (cursor_.accept(".")) one = around(Type::attribute, std::move(one), name());
    }
    if (tuple.operands.empty() && !cursor_.at(",")) return one;
    attach(tuple, std::move(one));
  } while (cursor_.accept(","));
  return tuple;
}

Expression ExpressionParser::block_filters(bool bare) {
  Expression result = node(Type::captured);
  if (bare) filter(result);
  while (cursor_.accept("|")) filter(result);
  return result;
}

Expression ExpressionParser::binary(int weakest) {
  Expression left;
  if (weakest <= kNot && cursor_.accept("not")) {
    const Cursor::Level level(cursor_);
    left = around(Type::negation, binary(kNot));
  } else {
    left = unary();
    filters_and_tests(left);
  }
  operators(left, weakest);
  return left;
}

void ExpressionParser::operators(Expression& left, int weakest) {
  // `a < b < c` is one comparison and `a ~ b ~ c` one concatenation; `(a < b) < c` is not.
  const Operator* previous = nullptr;
  for (const Operator* next; (next = next_operator(cursor_)) && next->precedence >= weakest;
       previous = next) {
    const Cursor::Level level(cursor_);
    const bool compares = next->precedence == kCompare;
    const bool chains = compares || next->precedence == kConcatenate;
    if (!chains || !previous || previous->precedence != next->precedence) {
      left = around(compares ? Type::comparison : next->type, std::move(left));
      left.apply = next->apply;
    }
    if (cursor_.take().text == "not") cursor_.expect("in");
    Expression right = binary(next->precedence + 1);
    if (compares) {
      right = around(Type::operation, std::move(right));
      right.apply = next->apply;
    }
    attach(left, std::move(right));
  }
}

Expression ExpressionParser::unary() {
  if (cursor_.at("-") || cursor_.at("+")) {
    const Cursor::Level level(cursor_);
    const Type type = cursor_.take().text == "-" ? Type::minus : Type::plus;
    return around(type, unary());
  }
  Expression result = primary();
  postfixes(result);
  return result;
}

void ExpressionParser::postfixes(Expression& left) {
  while (true) {
    if (cursor_.accept(".")) {
      if (cursor_.at(Lex::integer)) {
        left = around(Type::item, std::move(left));
        attach(left, literal());
      } else {
        left = around(Type::attribute, std::move(left), name());
      }
    } else if (cursor_.accept("[")) {
      subscript(left);
    } else if (cursor_.at("(")) {
      left = around(Type::call, std::move(left));
      arguments(left);
    } else {
      return;
    }
  }
}

void ExpressionParser::filters_and_tests(Expression& left) {
  while (true) {
    if (cursor_.accept("|")) {
      filter(left);
    } else if (cursor_.accept("is")) {
      test(left);
    } else if (cursor_.at("(")) {
      left = around(Type::call, std::move(left));
      arguments(left);
    } else {
      return;
    }
  }
}

void ExpressionParser::filter(Expression& left) {
  left = around(Type::filter, std::move(left), name());
  left.builtin = find_filter(left.value.text().view());
  if (cursor_.at("(")) arguments(left);
}

void ExpressionParser::test(Expression& left) {
  const bool negated = cursor_.accept("not");
  left = around(Type::test, std::move(left), name());
  left.builtin = find_test(left.value.text().view());
  if (cursor_.at("(")) {
    arguments(left);
  } else if (at_bare_argument(cursor_)) {
    attach(left, unary());
  }
  if (negated) left = around(Type::negation, std::move(left));
}

void ExpressionParser::subscript(Expression& left) {
  const auto bound = [&] {
    return cursor_.at(":") || cursor_.at("]") ? node(Type::constant, nullptr) : expression();
  };
  left = around(Type::item, std::move(left));
  attach(left, cursor_.at(":") ? bound() : expressions());
  if (cursor_.accept(":")) {
    left.type = Type::slice;
    attach(left, bound());
    attach(left, cursor_.accept(":") ? bound() : node(Type::constant, nullptr));
  }
  cursor_.expect("]");
}

void ExpressionParser::arguments(Expression& left) {
  cursor_.expect("(");
  while (!cursor_.at(")")) {
    if (cursor_.at("*") || cursor_.at("**")) {
      const Type type = cursor_.take().text == "*" ? Type::spread : Type::spread_named;
      attach(left, around(type, expression()));
    } else if (cursor_.at(Lex::name) && cursor_.at("=", 1)) {
      const Text key = name();
      cursor_.take();
      attach(left, around(Type::named, expression(), key));
    } else {
      attach(left, expression());
    }
    if (!cursor_.accept(",")) break;
  }
  cursor_.expect(")");
}

Expression ExpressionParser::primary() {
  if (cursor_.accept("[")) return collection(Type::list, "]");
  if (cursor_.accept("{")) return collection(Type::dict, "}");
  if (!cursor_.accept("(")) return literal();
  Expression inner = cursor_.at(")") ? node(Type::tuple) : expressions();
  cursor_.expect(")");
  return inner;
}

// A constant or a variable.
Expression ExpressionParser::literal() {
  Expression result = node(Type::constant);
  if (cursor_.at(Lex::string)) {
    std::string text;
    while (cursor_.at(Lex::string)) text += cursor_.take().text;
    result.value = Text(text);
  } else if (cursor_.at(Lex::integer) || cursor_.at(Lex::real)) {
    const std::string& digits = cursor_.peek().text;
    try {
      result.value = cursor_.at(Lex::real) ? parse_real(digits) : parse_integer(digits, 0);
    } catch (const Error& error) {
      cursor_.fail(error.what());
    }
    if (!result.value.is_number()) cursor_.fail_expecting("a number");
    cursor_.take();
  } else if (cursor_.accept("true") || cursor_.accept("True")) {
    result.value = true;
  } else if (cursor_.accept("false") || cursor_.accept("False")) {
    result.value = false;
  } else if (cursor_.accept("none") || cursor_.accept("None")) {
    result.value = nullptr;
  } else {
    result.type = Type::variable;
    result.value = Text(cursor_.expect(Lex::name, "a value").text);
  }
  return result;
}

Expression ExpressionParser::collection(Type type, std::string_view closing) {
  Expression result = node(type);
  while (!cursor_.at(closing)) {
    attach(result, expression());
    if (type == Type::dict) {
      cursor_.expect(":");
      attach(result, expression());
    }
    if (!cursor_.accept(",")) break;
  }
  cursor_.expect(closing);
  return result;
}

}  // namespace synod::jinja
