// From what a request demands of its reply to the Constraint that enforces it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "chat/call_syntax.h"
#include "chat/conversation.h"
#include "engine/constraint.h"

namespace synod {

class Tokenizer;

struct ReplyRules {
  enum class Choice { automatic, none, required, named };

  // Null for a raw completion, which has neither reasoning nor calls. It is copied.
  const CallSyntax* syntax = nullptr;
  bool reasoning_open = false;              // whether the prompt ends inside the reasoning
  bool reasoning_may_open = false;          // whether the model may start by opening it
  std::optional<int64_t> reasoning_budget;  // in tokens

  std::vector<SharedJson> tools;  // as in a Conversation
  Choice choice = Choice::automatic;
  std::string chosen_tool;  // for Choice::named
  bool parallel_calls = true;
  int64_t earlier_calls = 0;  // in the whole conversation

  // What the content must be: one of these at most. For json_object, give {"type": "object"}.
  SharedJson content_schema;
  std::string content_gbnf;
  // The request's field that held it, such as "response_format.json_schema.schema", for errors.
  std::string content_field = "response_format";
};

// One for each model. Safe to share between threads. It keeps the grammars that were used last.
class ConstraintCompiler {
 public:
  // `vocabulary_size` is the number of logits. The tokenizer must outlive the compiler and its
  // constraints.
  ConstraintCompiler(const Tokenizer& tokenizer, int64_t vocabulary_size);
  ~ConstraintCompiler();

  // Null when nothing constrains the reply. Throws an Error that starts with the place, such as
  // "tools[2].function.parameters.properties.x.type", for an invalid schema, grammar or choice.
  std::unique_ptr<Constraint> compile(const ReplyRules& rules) const;

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace synod
