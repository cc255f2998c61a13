// Small computations that show whether a back end gives the reference's results.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ops/backend.h"

namespace synod::conformance {

class Trial;

// Each extent includes those before it.
enum class Extent {
  brief,  // every operation once, in about a second
  usual,  // every format, regime and awkward size
  large,  // the real models' sizes
};

struct Case {
  std::string name;  // "linear/Q8_0/5"
  Extent extent = Extent::usual;
  std::function<void(Trial&)> run;
};

std::vector<Case> cases(Extent extent);

struct Verdict {
  std::string fault;     // empty if it passed
  double closeness = 0;  // the largest error, as a share of its tolerance
};

using Opener = std::function<std::unique_ptr<Backend>()>;

// Runs a case on the reference and on a back end that is opened for it alone, so that its memory
// is freed afterwards. An Error from the back end is a fault, but for a lack of memory, which is
// passed on.
Verdict check(const Case& which, const Opener& open);

}  // namespace synod::conformance
