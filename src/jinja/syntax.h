// A parsed template. It never changes, so threads may render it at once.
#pragma once

#include <optional>
#include <vector>

#include "jinja/value.h"

namespace synod::jinja {

struct Builtin;

struct Expression {
  // The comment lists the operands.
  enum class Type {
    constant,       // none; it is `value`
    variable,       // none; `value` is the name
    captured,       // none; what the body of a filter or set block printed
    list,           // items
    tuple,          // items
    dict,           // key, value, key, value, ...
    attribute,      // subject; `value` is the name
    item,           // subject, key
    slice,          // subject, start, stop, step
    call,           // callee, arguments...
    filter,         // subject, arguments...; `value` is the name
    test,           // as for a filter
    named,          // an argument's value; `value` is its name
    spread,         // *list
    spread_named,   // **dict
    operation,      // left, right, for `apply`
    comparison,     // the first value, then an `operation` with one operand for each link
    concatenation,  // parts
    minus,          // number
    plus,           // number
    negation,       // condition
    conjunction,    // left, right
    disjunction,    // left, right
    choice,         // condition, then, and perhaps otherwise
  };

  Type type = Type::constant;
  int line = 0;
  int height = 1;
  Value value;
  std::vector<Expression> operands;
  const Builtin* builtin = nullptr;  // a filter or test; an unknown one fails only if it is reached
  Value (*apply)(const Value&, const Value&) = nullptr;
};

struct Statement;
using Block = std::vector<Statement>;

struct Parameter {
  Text name;
  std::optional<Expression> fallback;
};

// A macro takes these extra arguments only if its body mentions them.
struct MacroExtras {
  bool varargs = false;
  bool kwargs = false;
  bool caller = false;
};

struct Statement {
  // The comment lists the expressions, then the blocks. A target is a variable, a tuple of targets,
  // or a namespace's attribute.
  enum class Type {
    output,          // value
    branch,          // conditions; a block for each, and perhaps one for `else`
    loop,            // target, items, and perhaps a condition; body, `else`
    recursive_loop,  // the same
    assign,          // target, value
    assign_block,    // target, filters on `captured`; body
    filter_block,    // filters on `captured`; body
    scope,           // target, value, target, value, ...; body
    macro,           // none; body
    call_block,      // call; the body of `caller`
    break_loop,
    continue_loop,
  };

  Type type = Type::output;
  int line = 0;
  std::vector<Expression> expressions;
  std::vector<Block> blocks;

  // Of a macro, or of a call block's `caller`.
  Text name;
  std::vector<Parameter> parameters;
  MacroExtras extras;
};

}  // namespace synod::jinja
