#include "engine/grammar/rule_set.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "text/utf8.h"

namespace synod::grammar {
namespace {

std::string escaped(char32_t code) {
  const auto number = static_cast<uint32_t>(code);
  if (number < 0x80 && std::isalnum(static_cast<int>(number)) != 0)
    return {static_cast<char>(code)};
  return number < 0x10000 ? fmt::format("\\u{:04x}", number) : fmt::format("\\U{:08x}", number);
}

bool needed(const Symbol& symbol) { return symbol.rule >= 0 && symbol.least > 0; }

}  // namespace

Symbol Symbol::text(std::string_view utf8) {
  Symbol symbol(-1);
  for (size_t at = 0; at < utf8.size();) {
    const utf8::Character character = utf8::read(utf8, at);
    symbol.terminal += escaped(character.code);
    at += character.size;
  }
  symbol.terminal = '"' + symbol.terminal + '"';
  return symbol;
}

Symbol Symbol::optional_text(std::string_view utf8) {
  Symbol symbol = text(utf8);
  symbol.terminal += '?';
  return symbol;
}

Symbol Symbol::one_of(const CharSet& chars) {
  Symbol symbol(-1);
  for (const auto [first, last] : chars.ranges()) {
    symbol.terminal += first == last ? escaped(first) : escaped(first) + '-' + escaped(last);
  }
  symbol.terminal = '[' + symbol.terminal + ']';
  return symbol;
}

Symbol Symbol::repeat(Rule id, int64_t least, std::optional<int64_t> most) {
  Symbol symbol(id);
  symbol.least = least;
  symbol.most = most;
  return symbol;
}

Rule RuleSet::add() {
  rules_.emplace_back();
  return static_cast<Rule>(rules_.size()) - 1;
}

Rule RuleSet::add(Sequence only) {
  const Rule rule = add();
  add_to(rule, std::move(only));
  return rule;
}

void RuleSet::add_to(Rule rule, Sequence alternative) {
  rules_[rule].push_back(std::move(alternative));
}

std::vector<bool> RuleSet::finishable() const {
  struct Waiting {
    Rule rule;
    int64_t missing;
  };
  std::vector<Waiting> alternatives;
  std::vector<std::vector<size_t>> users(rules_.size());
  std::vector<Rule> pending;
  for (Rule rule = 0; rule < static_cast<Rule>(rules_.size()); ++rule) {
    for (const Sequence& sequence : rules_[rule]) {
      for (const Symbol& symbol : sequence) {
        if (needed(symbol)) users[symbol.rule].push_back(alternatives.size());
      }
      alternatives.push_back({rule, std::count_if(sequence.begin(), sequence.end(), needed)});
      if (alternatives.back().missing == 0) pending.push_back(rule);
    }
  }

  std::vector<bool> done(rules_.size());
  while (!pending.empty()) {
    const Rule rule = pending.back();
    pending.pop_back();
    if (done[rule]) continue;
    done[rule] = true;
    for (const size_t user : users[rule]) {
      if (--alternatives[user].missing == 0) pending.push_back(alternatives[user].rule);
    }
  }
  return done;
}

std::optional<std::string> RuleSet::print(Rule root) const {
  const std::vector<bool> alive = finishable();
  if (!alive[root]) return std::nullopt;

  std::string text = fmt::format("root ::= r{}\n", root);
  std::vector<Rule> order{root};
  std::vector<bool> listed(rules_.size());
  listed[root] = true;
  for (size_t i = 0; i < order.size(); ++i) {
    std::string body;
    for (const Sequence& sequence : rules_[order[i]]) {
      const auto dead = [&](const Symbol& symbol) { return needed(symbol) && !alive[symbol.rule]; };
      if (std::any_of(sequence.begin(), sequence.end(), dead)) continue;
      std::string line;
      for (const Symbol& symbol : sequence) {
        if (symbol.rule < 0) line += ' ' + symbol.terminal;
        if (symbol.rule < 0 || !alive[symbol.rule] || symbol.most == 0) continue;
        line += fmt::format(" r{}", symbol.rule);
        if (symbol.least != 1 || symbol.most != 1) {
          line += fmt::format("{{{},{}}}", symbol.least,
                              symbol.most ? std::to_string(*symbol.most) : "");
        }
        if (!listed[symbol.rule]) order.push_back(symbol.rule);
        listed[symbol.rule] = true;
      }
      body += (body.empty() ? "" : " |") + (line.empty() ? " \"\"" : line);
    }
    text += fmt::format("r{} ::={}\n", order[i], body);
  }
  return text;
}

}  // namespace synod::grammar
