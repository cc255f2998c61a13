#include "jinja/budget.h"

#include <algorithm>

#include "base/error.h"

namespace synod::jinja {
namespace {

constexpr size_t kLongestText = INT32_MAX;  // offsets in a Text have 32 bits

struct Usage {
  Limits limits = {.steps = SIZE_MAX, .memory = INT64_MAX, .text = kLongestText};
  size_t steps = 0;
  int64_t memory = 0;  // negative after freeing what is older than the budget
  int depth = 0;
};

constinit thread_local Usage usage;

}  // namespace

Budget::Budget(const Limits& limits) {
  usage = {.limits = limits};
  usage.limits.text = std::min(limits.text, kLongestText);
}

Budget::~Budget() { usage = {}; }

void spend(size_t steps) {
  if (steps > usage.limits.steps - usage.steps) {
    throw Error("the template takes more than {} steps", usage.limits.steps);
  }
  usage.steps += steps;
}

void check_text_size(size_t bytes) {
  if (bytes > usage.limits.text) {
    throw Error("the template makes a text of more than {} bytes", usage.limits.text);
  }
}

Charge::~Charge() { usage.memory -= bytes_; }

void Charge::add(size_t bytes) {
  bytes_ += static_cast<int64_t>(bytes);
  usage.memory += static_cast<int64_t>(bytes);
  if (std::cmp_greater(usage.memory, usage.limits.memory)) {
    throw Error("the template needs more than {} bytes of memory", usage.limits.memory);
  }
}

Descent::Descent() {
  spend(1);
  if (usage.depth >= usage.limits.depth) {
    throw Error("the template recurses more than {} levels deep", usage.limits.depth);
  }
  ++usage.depth;
}

Descent::~Descent() { --usage.depth; }

}  // namespace synod::jinja
