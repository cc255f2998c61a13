#include "engine/grammar/member_rules.h"

namespace synod::grammar {

Rule add_members_rule(RuleSet& rules, const Members& members, size_t most_tracked) {
  const bool in_order = members.required.size() > most_tracked;
  const std::vector<Rule> ordered = in_order ? members.required : std::vector<Rule>();
  std::vector<Rule> tracked = in_order ? std::vector<Rule>() : members.required;
  const size_t required_bits = (size_t{1} << tracked.size()) - 1;
  const auto states = [&] { return (ordered.size() + 1) << tracked.size(); };

  const Rule repeatable = rules.add();
  const Rule additional = rules.add();
  for (const Rule member : members.additional) rules.add_to(additional, {member});
  for (const Rule member : members.optional) {
    if (2 * states() <= size_t{1} << most_tracked) {
      tracked.push_back(member);
    } else {
      rules.add_to(repeatable, {member});
    }
  }

  // A state is how many ordered members have been written, and a bit for each tracked one. It has
  // a rule for what follows a member, and one for the next member.
  const size_t subsets = size_t{1} << tracked.size();
  const auto first = static_cast<Rule>(rules.size());
  const auto after = [&](size_t state) { return first + static_cast<Rule>(2 * state); };
  const auto next = [&](size_t state) { return after(state) + 1; };
  for (size_t i = 0; i < 2 * states(); ++i) rules.add();
  for (size_t state = 0; state < states(); ++state) {
    const size_t written = state / subsets;
    if (written == ordered.size() && (state & required_bits) == required_bits) {
      rules.add_to(after(state), {members.close});
      rules.add_to(next(state), {additional, after(state)});
    }
    rules.add_to(after(state), {members.separator, next(state)});
    rules.add_to(next(state), {repeatable, after(state)});
    if (written < ordered.size())
      rules.add_to(next(state), {ordered[written], after(state + subsets)});
    for (size_t i = 0; i < tracked.size(); ++i) {
      const size_t bit = size_t{1} << i;
      if ((state & bit) == 0) rules.add_to(next(state), {tracked[i], after(state | bit)});
    }
  }

  const Rule whole = rules.add({next(0)});
  if (members.required.empty() && !members.at_least_one) rules.add_to(whole, {members.close});
  return whole;
}

}  // namespace synod::grammar
