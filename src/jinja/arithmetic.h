// Python's arithmetic operators, on numbers, strings and sequences.
#pragma once

#include <string_view>

#include "jinja/value.h"

namespace synod::jinja {

Value add(const Value& left, const Value& right);
Value subtract(const Value& left, const Value& right);
Value multiply(const Value& left, const Value& right);
Value divide(const Value& left, const Value& right);
Value floor_divide(const Value& left, const Value& right);
Value modulo(const Value& left, const Value& right);
Value power(const Value& left, const Value& right);
Value negate(const Value& value);

// The whole part of a number. Throws an Error if no Integer holds it.
Integer truncate(const Value& number);

// What Python's int() and float() make of a text, or Undefined. Base 0 follows the prefix.
Value parse_integer(std::string_view text, int base);
Value parse_real(std::string_view text);

}  // namespace synod::jinja
