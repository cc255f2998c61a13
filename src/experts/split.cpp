#include "experts/split.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace synod {

Split split_experts(std::span<const int32_t> rows, const SplitCosts& costs) {
  const int count = static_cast<int>(rows.size());
  Split best;
  double products = 0;
  for (int taken = 0; taken <= count; ++taken) {
    const int copied = count - taken;
    const double link =
        copied > 0 ? costs.link_backlog + costs.link_fixed + copied * costs.link_expert : 0;
    const double seconds =
        std::max(products + copied * costs.issue, link) + (taken > 0 ? costs.cpu_fixed : 0);
    if (taken == 0 || seconds <= best.seconds) best = {taken, seconds};
    if (copied > 0) products += costs.cpu_expert + rows[taken] * costs.cpu_row;
  }
  return best;
}

double chosen_share(int64_t rows, int experts, int experts_used) {
  return 1 - std::pow(1 - static_cast<double>(experts_used) / experts, rows);
}

ExpectedSplit expect_split(int64_t rows, int experts, int experts_used, int lacking,
                           const SplitCosts& costs) {
  if (rows == 0) return {};
  const double share = chosen_share(rows, experts, experts_used);
  const auto each = static_cast<int32_t>(
      std::lround(static_cast<double>(rows) * experts_used / (share * experts)));
  const std::vector<int32_t> chosen(std::lround(share * lacking), each);
  const Split split = split_experts(chosen, costs);
  return {static_cast<int>(chosen.size()) - split.on_cpu, split.on_cpu, split.seconds};
}

}  // namespace synod
