// How many rows each running reply gets in a step.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace synod {

// A mixture reads a prompt fastest in large chunks, but everyone else waits for the whole step. So
// chunks are sized by time: long when the reader is alone, short while anyone is being answered.
class StepBudget {
 public:
  // With `paced` false a step always takes as many rows as it can. With `streamed`, experts cross
  // a link for each step, which takes as long for few rows as for thousands.
  StepBudget(int64_t step_rows, bool paced, bool streamed = false)
      : step_rows_(step_rows), paced_(paced), streamed_(streamed) {}

  // `unread` has each reply's tokens left to read, oldest reply first. Those with the fewest go
  // first, but the oldest reader always gets a share, so that short requests cannot starve it.
  std::vector<int64_t> share_out(std::span<const int64_t> unread) const;

  // For work that nobody waits for, and that a newcomer should not have to wait for either.
  int64_t idle_rows() const;

  void record(int64_t rows, double seconds);

 private:
  int64_t rows_within(double seconds, int64_t fewest) const;

  int64_t step_rows_;
  bool paced_;
  bool streamed_;
  double rows_per_second_ = 0;  // of the last step that was mostly prompt
};

}  // namespace synod
