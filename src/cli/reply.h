#pragma once

#include <span>
#include <string>
#include <string_view>

#include "engine/generator.h"

namespace synod {

// Runs a generator for the person at the command line: the reply goes to standard output as it is
// written, progress and speeds to standard error, and an interrupt stops it.
class ReplyPrinter {
 public:
  // Both must outlive it. `raw` replies carry on their prompt's text.
  ReplyPrinter(Engine& engine, const Tokenizer& tokenizer, bool raw)
      : generator_(engine, tokenizer), tokenizer_(tokenizer), plan_(engine.plan()), raw_(raw) {}

  // The reply's text. A terminal is shown `opening` before it.
  std::string reply(std::span<const Token> prompt, const ReplySettings& settings,
                    std::string_view opening);

 private:
  Generator generator_;
  const Tokenizer& tokenizer_;
  const Plan& plan_;
  bool raw_;
};

}  // namespace synod
