// Ways to overrule what hybrid experts decide by measurement, for tests and benchmarks.
#pragma once

#include <string_view>

namespace synod {

struct ExpertPolicy {
  // Which of the chosen experts that the device lacks are copied to it, and not run on the CPU.
  enum class Copy { measured, none, half, all };
  // When a cached expert gives way to another.
  enum class Swap { measured, never, always };

  Copy copy = Copy::measured;
  Swap swap = Swap::measured;
  bool ahead = true;  // whether copies may start before the routing is known
  bool pin = true;    // if not, every copy is staged

  // Of words between commas: copy-none, copy-half, copy-all, swap-never, swap-always, no-ahead and
  // no-pin. Throws a UsageError that says what was expected.
  static ExpertPolicy parse(std::string_view text);
};

}  // namespace synod
