#pragma once

#include <compare>
#include <optional>

#include "engine/grammar/rule_set.h"

namespace synod::grammar {

struct NumberRange {
  bool integer = false;
  // Inclusive. A long double holds any double or 64-bit integer exactly.
  std::optional<long double> lowest;
  std::optional<long double> highest;
  int multiple_of = 1;  // for integers, up to kLargestMultiple

  static constexpr int kLargestMultiple = 16;
  auto operator<=>(const NumberRange&) const = default;  // NOLINT(modernize-use-nullptr)
};

// JSON numbers in a range, with at most 20 digits on each side of the point.
Rule add_number_rule(RuleSet& rules, const NumberRange& range);

}  // namespace synod::grammar
