#pragma once

#include "jinja/cursor.h"
#include "jinja/syntax.h"

namespace synod::jinja {

// Reads what stands inside a tag, with Jinja's precedence.
class ExpressionParser {
 public:
  explicit ExpressionParser(Cursor& cursor) : cursor_(cursor) {}

  Expression expression();
  // An expression, or several between commas as a tuple. Without `choices`, an `if` ends it.
  Expression expressions(bool choices = true);
  // What `set`, `for` and `with` assign to.
  Expression target();
  // The filters of a block, of which the first has no `|` before it if `bare`.
  Expression block_filters(bool bare);

 private:
  using Type = Expression::Type;

  Expression node(Type type, Value value = {}) const;
  Expression around(Type type, Expression&& operand, Value value = {}) const;
  void attach(Expression& parent, Expression&& operand) const;
  Text name();

  // Each of these changes `left` into the larger expression that goes on from it.
  void operators(Expression& left, int weakest);
  void postfixes(Expression& left);
  void filters_and_tests(Expression& left);
  void filter(Expression& left);
  void test(Expression& left);
  void subscript(Expression& left);
  void arguments(Expression& left);

  Expression binary(int weakest);
  Expression unary();
  Expression primary();
  Expression literal();
  Expression collection(Type type, std::string_view closing);

  Cursor& cursor_;
};

}  // namespace synod::jinja
