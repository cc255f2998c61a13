#pragma once

#include <vector>

#include "engine/grammar/rule_set.h"

namespace synod::grammar {

// The members of an object, each as a rule for its name and value.
struct Members {
  std::vector<Rule> required;
  std::vector<Rule> optional;
  std::vector<Rule> additional;  // each stands for many names
  bool at_least_one = false;
  Rule separator = 0;
  Rule close = 0;
};

// Members in whichever order the model likes, and then `close`. That takes a rule for each subset
// that has been written, so only `most_tracked` members are remembered. If more are required, they
// come in the given order; an optional one that is not remembered may come twice. Additional
// members follow the required ones, or a model that forgot one could invent names without end.
Rule add_members_rule(RuleSet& rules, const Members& members, size_t most_tracked);

}  // namespace synod::grammar
