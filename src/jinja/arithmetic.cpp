#include "jinja/arithmetic.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <string>

#include "base/error.h"
#include "jinja/format.h"
#include "jinja/print.h"
#include "jinja/strings.h"

namespace synod::jinja {
namespace {

[[noreturn]] void overflow() { throw Error("an integer needs more than 128 bits"); }

Integer checked_sum(Integer left, Integer right) {
  Integer result = 0;
  if (__builtin_add_overflow(left, right, &result)) overflow();
  return result;
}

Integer checked_difference(Integer left, Integer right) {
  Integer result = 0;
  if (__builtin_sub_overflow(left, right, &result)) overflow();
  return result;
}

Integer checked_product(Integer left, Integer right) {
  Integer result = 0;
  if (__builtin_mul_overflow(left, right, &result)) overflow();
  return result;
}

// Throws unless both are numbers; says whether both are whole.
bool whole_operands(const Value& left, std::string_view symbol, const Value& right) {
  if (left.is_number() && right.is_number()) return left.is_whole() && right.is_whole();
  left.require_defined();
  right.require_defined();
  throw Error("'{}' does not apply to '{}' and '{}'", symbol, left.type_name(), right.type_name());
}

bool is_list_or_tuple(const Value& value) { return value.is(Sequence::list) || value.is_tuple(); }

Value repeated(const Value& sequence, int64_t times) {
  if (sequence.is(Kind::string)) return repeat(sequence.text(), times);
  List result;
  while (times-- > 0 && !sequence.list().empty()) result.extend(sequence.list());
  return {std::move(result), sequence.list().sequence()};
}

struct Division {
  Value quotient;   // rounded down
  Value remainder;  // has the divisor's sign
};

Division divide_down(const Value& left, std::string_view symbol, const Value& right) {
  const bool whole = whole_operands(left, symbol, right);
  if (!right.truthy()) throw Error("division by zero");
  if (whole) {
    const Integer divisor = right.integer();
    if (divisor == -1) return {negate(left), Integer{0}};
    const Integer remainder = left.integer() % divisor;
    const bool adjust = remainder != 0 && (remainder < 0) != (divisor < 0);
    return {left.integer() / divisor - adjust, adjust ? remainder + divisor : remainder};
  }
  const double divisor = right.real();
  double remainder = std::fmod(left.real(), divisor);
  if (remainder != 0 && (remainder < 0) != (divisor < 0)) remainder += divisor;
  return {std::round((left.real() - remainder) / divisor), std::copysign(remainder, divisor)};
}

// Lower case, without the underscores that stand between digits, and without a plus sign.
std::string plain_number(std::string_view text) {
  spend_scanning(text.size());
  const auto is_digit_at = [&](size_t at) {
    return at < text.size() && std::isalnum(static_cast<unsigned char>(text[at]));
  };
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '_' && is_digit_at(at - 1) && is_digit_at(at + 1)) continue;
    plain += static_cast<char>(std::tolower(static_cast<unsigned char>(text[at])));
  }
  if (plain.starts_with('+') && !plain.starts_with("+-")) plain.erase(0, 1);
  return plain;
}

}  // namespace

Value add(const Value& left, const Value& right) {
  if (left.is(Kind::string) && right.is(Kind::string)) {
    if (left.is_markup() || right.is_markup()) return Markup{escape(left).append(escape(right))};
    return Text(left.text()).append(right.text());
  }
  if (is_list_or_tuple(left) && left.type_name() == right.type_name()) {
    List both;
    both.extend(left.list());
    both.extend(right.list());
    return {std::move(both), left.is_tuple() ? Sequence::tuple : Sequence::list};
  }
  if (whole_operands(left, "+", right)) return checked_sum(left.integer(), right.integer());
  return left.real() + right.real();
}

Value subtract(const Value& left, const Value& right) {
  if (whole_operands(left, "-", right)) return checked_difference(left.integer(), right.integer());
  return left.real() - right.real();
}

Value multiply(const Value& left, const Value& right) {
  const auto repeats = [](const Value& value) {
    return value.is(Kind::string) || is_list_or_tuple(value);
  };
  if (repeats(left) && right.is_whole()) return repeated(left, right.index());
  if (repeats(right) && left.is_whole()) return repeated(right, left.index());
  if (whole_operands(left, "*", right)) return checked_product(left.integer(), right.integer());
  return left.real() * right.real();
}

Value divide(const Value& left, const Value& right) {
  whole_operands(left, "/", right);
  if (!right.truthy()) throw Error("division by zero");
  return left.real() / right.real();
}

Value floor_divide(const Value& left, const Value& right) {
  return divide_down(left, "//", right).quotient;
}

Value modulo(const Value& left, const Value& right) {
  if (left.is(Kind::string)) return format_percent(left.text(), right);
  return divide_down(left, "%", right).remainder;
}

Value power(const Value& left, const Value& right) {
  if (!whole_operands(left, "**", right) || right.integer() < 0) {
    const double result = std::pow(left.real(), right.real());
    if (!std::isfinite(result)) throw Error("the power is not a finite real number");
    return result;
  }
  Integer result = 1;
  Integer base = left.integer();
  for (Integer exponent = right.integer(); exponent > 0; exponent >>= 1) {
    if (exponent & 1) result = checked_product(result, base);
    if (exponent > 1) base = checked_product(base, base);
  }
  return result;
}

Value negate(const Value& value) {
  if (value.is_whole()) return checked_difference(0, value.integer());
  return -value.real();
}

Integer truncate(const Value& number) {
  if (number.is_whole()) return number.integer();
  if (!(std::abs(number.real()) < 0x1p127)) overflow();
  return static_cast<Integer>(number.real());
}

Value parse_integer(std::string_view text, int base) {
  const std::string plain = plain_number(text);
  std::string_view digits = plain;
  const bool negative = digits.starts_with('-');
  if (negative) digits.remove_prefix(1);
  for (const auto& [prefix, named] : {std::pair{"0b", 2}, {"0o", 8}, {"0x", 16}}) {
    if (digits.starts_with(prefix) && (base == 0 || base == named)) {
      digits.remove_prefix(2);
      base = named;
    }
  }
  if (base == 0) base = 10;
  const std::string_view alphabet =
      std::string_view("0123456789abcdefghijklmnopqrstuvwxyz").substr(0, base);
  if (digits.empty() || digits.find_first_not_of(alphabet) != kNotFound) return {};
  Integer result = 0;
  for (const char digit : digits) {
    result = checked_sum(checked_product(result, base), alphabet.find(digit));
  }
  return negative ? -result : result;
}

Value parse_real(std::string_view text) {
  const std::string plain = plain_number(text);
  double result = 0;
  const auto [end, error] = std::from_chars(plain.data(), plain.data() + plain.size(), result);
  if (error == std::errc::invalid_argument || end != plain.data() + plain.size()) return {};
  // Out of range: strtod rounds to zero or infinity.
  return error == std::errc() ? result : std::strtod(plain.c_str(), nullptr);
}

}  // namespace synod::jinja
