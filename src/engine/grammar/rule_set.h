#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/grammar/char_set.h"

namespace synod::grammar {

using Rule = int;

// One element of an alternative: a terminal or a rule.
struct Symbol {
  Symbol(Rule id) : rule(id) {}  // NOLINT(google-explicit-constructor)
  static Symbol text(std::string_view utf8);
  static Symbol optional_text(std::string_view utf8);
  static Symbol one_of(const CharSet& chars);

  Rule rule;  // negative for a terminal
  std::string terminal;
};

using Sequence = std::vector<Symbol>;

// A context-free grammar under construction. A rule matches nothing until it gets an alternative.
class RuleSet {
 public:
  Rule add();
  Rule add(Sequence only);
  void add_to(Rule rule, Sequence alternative);
  // From `least` to `most` of `item`.
  Rule repeat(Rule item, int64_t least, std::optional<int64_t> most);
  size_t size() const { return rules_.size(); }

  // In XGrammar's EBNF, without the alternatives that can never be finished, so that no text leads
  // to a dead end. Nothing if that leaves the root none.
  std::optional<std::string> print(Rule root) const;

 private:
  Rule exactly(Rule item, int64_t count);
  Rule at_most(Rule item, int64_t count);
  Rule group_of(Rule item);
  std::vector<bool> finishable() const;

  std::vector<std::vector<Sequence>> rules_;
  std::map<Rule, Rule> groups_;  // by their item
};

}  // namespace synod::grammar
