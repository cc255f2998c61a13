// Filters on one value: defaults, numbers and JSON.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "jinja/access.h"
#include "jinja/arithmetic.h"
#include "jinja/builtin.h"
#include "jinja/json.h"
#include "jinja/strings.h"

namespace synod::jinja {
namespace {

Value or_default(const Value& self, const Arguments& args) {
  if (!self.is(Kind::undefined) && (self.truthy() || !args.flag(1))) return self;
  return args.passed(0) ? args[0] : Text();
}

Value attribute(const Value& self, const Arguments& args) {
  return get_attribute_only(self, args[0].text());
}

Value absolute(const Value& self, const Arguments&) {
  if (!self.is_whole()) return std::abs(self.real());
  return self.integer() < 0 ? negate(self) : self.integer();
}

Value to_real(const Value& self, const Arguments& args) {
  self.require_defined();
  const Value number =
      self.is(Kind::string) ? parse_real(strip(self.text(), Side::both).view()) : self;
  if (number.is_number()) return number.real();
  return args.passed(0) ? args[0] : 0.0;
}

Value to_integer(const Value& self, const Arguments& args) {
  self.require_defined();
  Value number = self;
  if (self.is(Kind::string)) {
    const Text digits = strip(self.text(), Side::both);
    const int64_t base = args.index_or(1, 10);
    const bool valid = base == 0 || (base >= 2 && base <= 36);
    number = valid ? parse_integer(digits.view(), static_cast<int>(base)) : Value();
    if (!number.is_number()) number = parse_real(digits.view());
  }
  if (number.is_number() && std::isfinite(number.real())) return truncate(number);
  return args.passed(0) ? args[0] : Integer{0};
}

// Python's round(): the exact value decides, and a tie goes to the even digit.
Value round_to_nearest(const Value& number, int64_t digits) {
  constexpr int64_t kAllDigits = 340;
  if (digits >= 0) {
    if (number.is_whole()) return number.integer();
    return parse_real(fmt::format("{:.{}f}", number.real(), std::min(digits, kAllDigits)));
  }
  const Value unit = power(Integer{10}, -digits);
  const Value below = floor_divide(number, unit);
  const double excess = 2 * modulo(number, unit).real() - unit.real();
  const bool up = excess > 0 || (excess == 0 && modulo(below, Integer{2}).truthy());
  return multiply(add(below, up), unit);
}

Value rounded(const Value& self, const Arguments& args) {
  const int64_t digits = args.index_or(0, 0);
  const Text method = args.text_or(1, "common");
  if (method.view() == "common") return round_to_nearest(self, digits);
  if (method.view() != "ceil" && method.view() != "floor") {
    throw Error("the method of 'round' is '{}', not common, ceil or floor", method.view());
  }
  const double scale = std::pow(10.0, digits);
  const double scaled = self.real() * scale;
  // Adding zero turns -0.0 into 0.0, as Python's trip through an integer does.
  return ((method.view() == "ceil" ? std::ceil(scaled) : std::floor(scaled)) + 0.0) / scale;
}

// transformers' own filter, which is json.dumps and escapes no HTML.
Value json(const Value& self, const Arguments& args) {
  JsonStyle style{.ensure_ascii = args.flag(0),
                  .sort_keys = args.flag(3),
                  .after_item = Text(args.has(1) ? "," : ", "),
                  .after_key = Text(": ")};
  if (args.has(1)) {
    style.indent = args[1].is(Kind::string) ? args[1].text() : repeat(Text(" "), args[1].index());
  }
  if (args.has(2)) {
    const Value separators = iterate(args[2]);
    if (separators.list().size() != 2) throw Error("'tojson' needs two separators");
    style.after_item = separators.list()[0].text();
    style.after_key = separators.list()[1].text();
  }
  return to_json(self, style);
}

constexpr Builtin kFilters[] = {
    {"abs", "", absolute},
    {"attr", "name", attribute},
    {"d", "default_value? boolean?", or_default},
    {"default", "default_value? boolean?", or_default},
    {"float", "default?", to_real},
    {"int", "default? base?", to_integer},
    {"round", "precision? method?", rounded},
    {"tojson", "ensure_ascii? indent? separators? sort_keys?", json},
};

}  // namespace

std::span<const Builtin> value_filters() { return kFilters; }

}  // namespace synod::jinja
