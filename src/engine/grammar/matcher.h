// XGrammar, which compiles grammars and follows a text through them.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "engine/grammar/vocabulary.h"

namespace synod::grammar {

struct CompiledGrammar;
using SharedGrammar = std::shared_ptr<const CompiledGrammar>;

// Keeps what it compiled last, up to a fixed size. Safe to share between threads.
class GrammarCompiler {
 public:
  // The vocabulary must outlive it and its grammars.
  explicit GrammarCompiler(const Vocabulary& vocabulary);
  ~GrammarCompiler();

  // For what a RuleSet printed, whose probes spare XGrammar all tokens but the irregular ones.
  SharedGrammar compile_probed(const std::string& ebnf) const;
  // For llama.cpp's format. Throws an Error that starts with `place`.
  SharedGrammar compile_gbnf(std::string_view gbnf, std::string_view place) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// A position in a grammar, with the way back to each earlier one.
class Matcher {
 public:
  explicit Matcher(SharedGrammar grammar);
  ~Matcher();

  // Takes one step, or none if the text does not fit.
  bool push(std::string_view text);
  int steps() const { return steps_; }
  void rewind(int steps);
  bool complete() const;

  // Sets the mask to the tokens whose spelling fits next.
  void fill(TokenMask& mask);

 private:
  size_t room_for(size_t alphabet, size_t most);
  void add_regular(TokenMask& mask);
  void walk(TokenBranch branch, size_t alphabet, TokenMask& mask);

  struct State;
  std::unique_ptr<State> state_;
  int steps_ = 0;
};

}  // namespace synod::grammar
