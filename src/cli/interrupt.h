#pragma once

#include <csignal>

namespace synod {

// While one lives, Ctrl-C sets a flag. A second Ctrl-C ends the program as usual, for when a step
// takes too long to reach the next look at the flag.
class InterruptScope {
 public:
  InterruptScope();
  ~InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;

 private:
  struct sigaction previous_ {};
};

// Whether Ctrl-C was pressed since the latest InterruptScope began.
bool interrupted();

}  // namespace synod
