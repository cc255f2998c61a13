#pragma once

#include <cstddef>
#include <vector>

#include "ops/backend.h"

namespace synod {

// A stack of a step's temporary tensors on a device. It grows to the largest step so far, after
// which a step allocates nothing.
class Workspace {
 public:
  explicit Workspace(Backend& backend) : backend_(backend) {}

  Address push(size_t bytes);
  size_t top() const { return top_; }
  void pop_to(size_t top) { top_ = top; }
  // Empties it for a new step.
  void reset();
  // Gives an empty workspace its memory. From then on it never grows: what does not fit is
  // allocated for one step.
  void lend(Address base, size_t bytes);

  size_t peak() const { return peak_; }

 private:
  Backend& backend_;
  Address base_ = 0;
  size_t capacity_ = 0;
  size_t top_ = 0;
  size_t peak_ = 0;
  bool lent_ = false;

  // Blocks for what did not fit, with the stack offsets that they stand for. Every layer pushes
  // the same sizes, so later layers reuse the first one's.
  struct Spill {
    size_t offset;
    size_t bytes;
    Address address;
  };
  std::vector<Spill> spills_;
};

}  // namespace synod
