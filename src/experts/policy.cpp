#include "experts/policy.h"

#include <algorithm>

#include "base/error.h"

namespace synod {

ExpertPolicy ExpertPolicy::parse(std::string_view text) {
  ExpertPolicy policy;
  while (!text.empty()) {
    const std::string_view word = text.substr(0, text.find(','));
    text.remove_prefix(std::min(text.size(), word.size() + 1));
    if (word == "copy-none") {
      policy.copy = Copy::none;
    } else if (word == "copy-half") {
      policy.copy = Copy::half;
    } else if (word == "copy-all") {
      policy.copy = Copy::all;
    } else if (word == "swap-never") {
      policy.swap = Swap::never;
    } else if (word == "swap-always") {
      policy.swap = Swap::always;
    } else if (word == "no-ahead") {
      policy.ahead = false;
    } else if (word == "no-pin") {
      policy.pin = false;
    } else if (word != "auto") {
      throw UsageError(
          "auto, or some of copy-none, copy-half, copy-all, swap-never, swap-always, no-ahead and "
          "no-pin between commas");
    }
  }
  return policy;
}

}  // namespace synod
