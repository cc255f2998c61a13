// A test accelerator, with the size, speeds and faults that a test sets.
#pragma once

#include <memory>

#include "ops/accelerator.h"

namespace synod {

struct SimulatedCard {
  uint64_t memory = uint64_t{1} << 30;
  double bytes_per_second = 1e12;
  double link_bytes_per_second = 25e9;
  // Copies run as early as their events allow, and not as late. The one shows a missing wait before
  // memory is overwritten, and the other before it is read.
  bool eager = false;
  bool pins = true;
  uint64_t taken = 0;   // by another program, after the card was listed
  int64_t failing = 0;  // the number of an allocation that is refused, from 1
};

// It computes as the reference does, when a result is waited for. Events are reached when the set
// speeds say. New memory and scratch hold NaNs, and it aborts on a use of the interface that a real
// device would not forgive.
std::unique_ptr<Accelerator> open_simulated(const SimulatedCard& card);

}  // namespace synod
