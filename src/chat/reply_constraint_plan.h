// What ConstraintCompiler works out for a request, and the Constraint that follows it.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "chat/reply_constraint_syntax.h"
#include "engine/constraint.h"
#include "engine/grammar/matcher.h"

namespace synod {

struct ReplyPlan {
  struct Tool {
    std::string name;
    std::shared_ptr<const std::string> ebnf;  // from its arguments to the end of the call
  };

  std::shared_ptr<const void> owner;  // of the next two
  const grammar::Vocabulary* vocabulary = nullptr;
  const grammar::GrammarCompiler* compiler = nullptr;
  std::shared_ptr<const SpelledSyntax> syntax;
  decltype(CallSyntax::header) header;

  bool reasoning_open = false;
  bool reasoning_may_open = false;
  std::optional<int64_t> reasoning_budget;

  bool parses_calls = false;  // whether the reply's parser looks for them
  std::vector<Tool> tools;    // those that may be called
  bool must_call = false;
  bool parallel_calls = true;
  int64_t earlier_calls = 0;

  grammar::SharedGrammar content;  // may be null
  bool may_start_with_space = false;
};

std::unique_ptr<Constraint> follow_plan(ReplyPlan plan);

}  // namespace synod
