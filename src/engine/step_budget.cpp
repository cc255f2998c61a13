#include "engine/step_budget.h"

#include <algorithm>
#include <numeric>

namespace synod {
namespace {

// The lone reader's limit is how long a newcomer or a disconnect may go unnoticed. Below the fewest
// rows, a step's time is mostly that of reading the experts, and shrinks no further.
constexpr double kAloneSeconds = 15;
constexpr int64_t kFewestAlone = 512;
constexpr int64_t kFewestStreamed = 16384;
constexpr double kSharedSeconds = 1;
constexpr int64_t kFewestShared = 64;

}  // namespace

int64_t StepBudget::rows_within(double seconds, int64_t fewest) const {
  const double rows = paced_ ? std::max<double>(fewest, seconds * rows_per_second_) : step_rows_;
  return static_cast<int64_t>(std::min<double>(rows, step_rows_));
}

std::vector<int64_t> StepBudget::share_out(std::span<const int64_t> unread) const {
  std::vector<size_t> order(unread.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return unread[i]; });

  // When the shortest can finish, the step lasts no longer than that needs.
  const int64_t alone = rows_within(kAloneSeconds, streamed_ ? kFewestStreamed : kFewestAlone);
  const int64_t shared = rows_within(kSharedSeconds, kFewestShared);
  const int64_t shortest = unread[order.front()];
  const int64_t single_rows = std::ranges::count(unread, 1);
  int64_t left =
      std::min(step_rows_, single_rows + std::clamp(shortest + shortest / 3 + 1, shared, alone));

  std::vector<int64_t> rows(unread.size());
  const auto give = [&](size_t i, int64_t most) {
    const int64_t more = std::min({most, left, unread[i] - rows[i]});
    rows[i] += more;
    left -= more;
  };
  for (size_t i = 0; i < unread.size(); ++i) give(i, unread[i] == 1 ? 1 : 0);
  const auto oldest_reader = std::ranges::find_if(unread, [](int64_t count) { return count > 1; });
  if (oldest_reader != unread.end()) give(oldest_reader - unread.begin(), left / 4);
  for (const size_t i : order) give(i, left);
  return rows;
}

int64_t StepBudget::idle_rows() const {
  return std::max(kFewestShared, static_cast<int64_t>(kSharedSeconds * rows_per_second_));
}

void StepBudget::record(int64_t rows, double seconds) {
  if (rows >= kFewestShared && seconds > 0) rows_per_second_ = static_cast<double>(rows) / seconds;
}

}  // namespace synod
