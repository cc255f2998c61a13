#include "engine/grammar/number_rules.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include "engine/grammar/regex.h"
#include "engine/grammar/text_rules.h"

namespace synod::grammar {
namespace {

constexpr size_t kMostDigits = 20;

// The shortest decimal that reads back as `magnitude`. Rounding keeps order, so a number that is
// within such bounds as text is within them when read.
struct Decimal {
  explicit Decimal(long double magnitude) {
    magnitude = std::min(std::fabs(magnitude), 1e21L);
    if (magnitude == std::floor(magnitude)) {
      whole = fmt::format("{:.0f}", magnitude);
      return;
    }
    std::array<char, 400> buffer{};
    std::to_chars(buffer.data(), buffer.data() + buffer.size(), static_cast<double>(magnitude),
                  std::chars_format::fixed);
    const std::string_view text = buffer.data();
    whole = text.substr(0, text.find('.'));
    fraction = text.substr(whole.size() + 1);
    if (fraction.size() > kMostDigits) fraction = fraction.substr(0, kMostDigits) + '1';
  }

  std::string whole;
  std::string fraction;  // does not end in 0
};

// Unsigned numbers that equal `bound` or lie on the given side of it: -1 is below, 1 above.
Automaton beside(const Decimal& bound, int side) {
  const auto width = static_cast<int>(bound.whole.size());
  const auto precision = static_cast<int>(bound.fraction.size());
  const auto compare = [](char a, char b) { return a < b ? -1 : a > b ? 1 : 0; };
  // A key is whether the point has passed, the digits since, and how they compare so far.
  return Automaton::explore({0, 0, 0}, [&](const auto& key, const auto& add) {
    const bool pointed = key[0] != 0;
    const int count = key[1];
    const int order = key[2];
    for (char digit = '0'; digit <= '9'; ++digit) {
      const CharSet chars = CharSet::of(char32_t(digit));
      if (pointed) {
        const int next =
            order != 0 ? order : compare(digit, count < precision ? bound.fraction[count] : '0');
        add(chars, {1, next != 0 ? 0 : std::min(count + 1, precision), next});
      } else if (count >= width) {
        add(chars, {0, width, 1});
      } else {
        add(chars, {0, count + 1, order != 0 ? order : compare(digit, bound.whole[count])});
      }
    }
    int verdict = !pointed && count < width ? -1 : order;
    if (!pointed) add(CharSet::of("."), {1, 0, verdict});
    if (verdict == 0 && (pointed ? count : 0) < precision) verdict = -1;
    return verdict != -side;
  });
}

Automaton multiples(int divisor) {
  return Automaton::explore({0}, [&](const auto& key, const auto& add) {
    for (int digit = 0; digit < 10; ++digit) {
      add(CharSet::of(char32_t('0' + digit)), {(key[0] * 10 + digit) % divisor});
    }
    return key[0] == 0;
  });
}

Automaton magnitudes(const NumberRange& range, std::optional<long double> least,
                     std::optional<long double> most) {
  static const Automaton integers = search_pattern(R"(^(0|[1-9]\d{0,18})$)");
  static const Automaton decimals = search_pattern(R"(^(0|[1-9]\d{0,19})(\.\d{1,20})?$)");
  if (most && *most < 0) return {};
  Automaton numbers = range.integer ? integers : decimals;
  if (least && *least > 0) numbers = numbers & beside(Decimal(*least), 1);
  if (most) numbers = numbers & beside(Decimal(*most), -1);
  return range.multiple_of > 1 ? numbers & multiples(range.multiple_of) : numbers;
}

std::optional<long double> negated(std::optional<long double> value) {
  return value ? std::optional(-*value) : std::nullopt;
}

}  // namespace

Rule add_number_rule(RuleSet& rules, const NumberRange& range) {
  TextRules text(rules, TextRules::Spelling::raw);
  const Rule positive = text.matching(magnitudes(range, range.lowest, range.highest));
  const Rule mantissa = rules.add({positive});
  if (!range.lowest && !range.highest) {
    rules.add_to(mantissa, {Symbol::text("-"), positive});
  } else if (range.lowest.value_or(-1) < 0) {
    const Automaton negative = magnitudes(range, negated(range.highest), negated(range.lowest));
    rules.add_to(mantissa, {Symbol::text("-"), text.matching(negative)});
  }
  if (range.integer) return mantissa;

  // An exponent is allowed in a direction in which no bound lies.
  constexpr long double kTiny = std::numeric_limits<double>::denorm_min();
  const bool shrinks = range.lowest.value_or(0) <= kTiny && range.highest.value_or(0) >= -kTiny;
  const bool grows = range.lowest.value_or(0) >= 0 && range.highest.value_or(0) <= 0;
  static const Automaton down = search_pattern(R"(^[eE]-\d\d?$)");
  static const Automaton up = search_pattern(R"(^[eE]\+?\d\d?$)");
  const Rule exponent = rules.add({});
  if (shrinks) rules.add_to(exponent, {text.matching(down)});
  if (grows) rules.add_to(exponent, {text.matching(up)});
  return rules.add({mantissa, exponent});
}

}  // namespace synod::grammar
