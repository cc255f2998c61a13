// Which of the chosen experts that a device lacks run on the CPU, and which cross the link.
#pragma once

#include <cstdint>
#include <span>

namespace synod {

// In seconds, for one layer.
struct SplitCosts {
  double cpu_expert = 0;    // reading one
  double cpu_row = 0;       // each row that chose it
  double cpu_fixed = 0;     // moving inputs and results, which nothing hides, if it takes any
  double link_expert = 0;   // copying one
  double link_backlog = 0;  // until earlier copies have ended
  double link_fixed = 0;    // starting to copy, and the last product, if it takes any
  double issue = 0;         // the CPU's part in a copy
};

struct Split {
  int on_cpu = 0;  // the first so many
  double seconds = 0;
};

// The split that ends soonest. `rows` has each expert's count of rows, fewest first: the link's
// time does not depend on them, and the CPU's does.
Split split_experts(std::span<const int32_t> rows, const SplitCosts& costs);

// The share of a layer's experts that `rows` rows choose, if routing is uniform.
double chosen_share(int64_t rows, int experts, int experts_used);

// What uniform routing would give, where the device lacks `lacking` experts.
struct ExpectedSplit {
  int copied = 0;
  int on_cpu = 0;
  double seconds = 0;
};
ExpectedSplit expect_split(int64_t rows, int experts, int experts_used, int lacking,
                           const SplitCosts& costs);

}  // namespace synod
