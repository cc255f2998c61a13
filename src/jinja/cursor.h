#pragma once

#include <string_view>
#include <vector>

#include "jinja/lexer.h"

namespace synod::jinja {

// A parser's place among the lexemes. A `word` is a name or a symbol, as the template spells it.
class Cursor {
 public:
  // One more level of the parser's recursion, of which there may be kMaxSyntaxDepth.
  class Level {
   public:
    explicit Level(Cursor& cursor);
    Level(const Level&) = delete;
    ~Level() { --cursor_.depth_; }

   private:
    Cursor& cursor_;
  };

  Cursor(std::string_view source, std::string_view name);

  const Lexeme& peek(size_t ahead = 0) const;
  const Lexeme& take();
  int line() const { return peek().line; }

  bool at(Lexeme::Type type) const { return peek().type == type; }
  bool at(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  const Lexeme& expect(Lexeme::Type type, std::string_view description);

  // For `mentions`.
  size_t position() const { return position_; }
  // Whether a variable of this name stands between `since` and here.
  bool mentions(std::string_view name, size_t since) const;

  // Each throws a TemplateError.
  [[noreturn]] void fail(std::string_view cause) const;
  [[noreturn]] void fail_expecting(std::string_view description) const;
  void check_depth(int depth) const;

 private:
  std::vector<Lexeme> lexemes_;
  std::string_view name_;
  size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace synod::jinja
