#include "jinja/parser.h"

#include <fmt/core.h>

#include <algorithm>

#include "jinja/expression_parser.h"

namespace synod::jinja {
namespace {

using Lex = Lexeme::Type;
using Type = Statement::Type;

// Reads tags and the text between them. A function for a tag starts after the tag's name, and
// stops before the `%}` of its last tag.
class Parser {
 public:
  Parser(std::string_view source, std::string_view name) : cursor_(source, name) {}

  // Up to the end of the template, or up to the name of the first tag that is one of `ends`.
  Block block(std::initializer_list<std::string_view> ends) {
    const Cursor::Level level(cursor_);
    Block statements;
    while (!cursor_.at(Lex::end)) {
      const Lexeme& opening = cursor_.take();
      const auto is_next = [&](std::string_view word) { return cursor_.at(word); };
      if (opening.type == Lex::tag_begin && std::ranges::any_of(ends, is_next)) return statements;
      Statement& statement = statements.emplace_back(Statement{.line = opening.line});
      if (opening.type == Lex::data) {
        statement.expressions.push_back({.line = opening.line, .value = Text(opening.text)});
        continue;
      }
      if (opening.type == Lex::tag_begin) {
        tag(statement);
      } else {
        statement.expressions.push_back(parse_.expressions());
      }
      cursor_.expect(Lex::close, "the end of the tag");
    }
    if (ends.size() > 0) cursor_.fail_expecting(fmt::format("'{}'", *std::rbegin(ends)));
    return statements;
  }

 private:
  void tag(Statement& statement) {
    if (cursor_.accept("if")) return branch(statement);
    if (cursor_.accept("for")) return loop(statement);
    if (cursor_.accept("set")) return assignment(statement);
    if (cursor_.accept("macro")) return macro(statement);
    if (cursor_.accept("call")) return call_block(statement);
    if (cursor_.accept("filter")) return filter_block(statement);
    if (cursor_.accept("with")) return with(statement);
    if (cursor_.accept("generation")) return scope(statement, "endgeneration");
    if (cursor_.at("break") || cursor_.at("continue")) return loop_control(statement);
    cursor_.fail(fmt::format("the tag '{}' is unknown or out of place", cursor_.peek().text));
  }

  // Adds a block, and returns the name of the tag that ended it.
  std::string_view body(Statement& statement, std::initializer_list<std::string_view> ends) {
    cursor_.accept(":");
    cursor_.expect(Lex::close, "the end of the tag");
    statement.blocks.push_back(block(ends));
    return cursor_.take().text;
  }

  void branch(Statement& statement) {
    statement.type = Type::branch;
    std::string_view next = "elif";
    while (next == "elif") {
      statement.expressions.push_back(parse_.expressions(false));
      next = body(statement, {"elif", "else", "endif"});
    }
    if (next == "else") body(statement, {"endif"});
  }

  void loop(Statement& statement) {
    statement.expressions.push_back(parse_.target());
    cursor_.expect("in");
    statement.expressions.push_back(parse_.expressions(false));
    if (cursor_.accept("if")) statement.expressions.push_back(parse_.expression());
    statement.type = cursor_.accept("recursive") ? Type::recursive_loop : Type::loop;
    const bool was_in_loop = std::exchange(in_loop_, true);
    const std::string_view next = body(statement, {"else", "endfor"});
    in_loop_ = was_in_loop;
    if (next == "else") body(statement, {"endfor"});
    statement.blocks.resize(2);
  }

  void loop_control(Statement& statement) {
    if (!in_loop_) cursor_.fail(fmt::format("'{}' is not in a loop", cursor_.peek().text));
    statement.type = cursor_.take().text == "break" ? Type::break_loop : Type::continue_loop;
  }

  void assignment(Statement& statement) {
    statement.expressions.push_back(parse_.target());
    if (cursor_.accept("=")) {
      statement.type = Type::assign;
      statement.expressions.push_back(parse_.expressions());
      return;
    }
    statement.type = Type::assign_block;
    statement.expressions.push_back(parse_.block_filters(false));
    body(statement, {"endset"});
  }

  void filter_block(Statement& statement) {
    statement.type = Type::filter_block;
    statement.expressions.push_back(parse_.block_filters(true));
    body(statement, {"endfilter"});
  }

  void with(Statement& statement) {
    while (!cursor_.at(Lex::close)) {
      if (!statement.expressions.empty()) cursor_.expect(",");
      statement.expressions.push_back(parse_.target());
      cursor_.expect("=");
      statement.expressions.push_back(parse_.expression());
    }
    scope(statement, "endwith");
  }

  void scope(Statement& statement, std::string_view end) {
    statement.type = Type::scope;
    body(statement, {end});
  }

  void macro(Statement& statement) {
    statement.type = Type::macro;
    statement.name = Text(cursor_.expect(Lex::name, "the macro's name").text);
    parameters(statement);
    macro_body(statement, "endmacro");
  }

  void call_block(Statement& statement) {
    statement.type = Type::call_block;
    statement.name = Text("caller");
    if (cursor_.at("(")) parameters(statement);
    statement.expressions.push_back(parse_.expression());
    if (statement.expressions[0].type != Expression::Type::call) cursor_.fail_expecting("a call");
    macro_body(statement, "endcall");
  }

  void parameters(Statement& statement) {
    cursor_.expect("(");
    while (!cursor_.at(")")) {
      Parameter parameter{Text(cursor_.expect(Lex::name, "a parameter").text)};
      if (cursor_.accept("=")) parameter.fallback = parse_.expression();
      statement.parameters.push_back(std::move(parameter));
      if (!cursor_.accept(",")) break;
    }
    cursor_.expect(")");
  }

  void macro_body(Statement& statement, std::string_view end) {
    const size_t start = cursor_.position();
    const bool was_in_loop = std::exchange(in_loop_, false);
    body(statement, {end});
    in_loop_ = was_in_loop;
    const auto takes = [&](std::string_view name) {
      const auto hides = [&](const Parameter& parameter) { return parameter.name.view() == name; };
      return cursor_.mentions(name, start) && std::ranges::none_of(statement.parameters, hides);
    };
    statement.extras = {takes("varargs"), takes("kwargs"), takes("caller")};
  }

  Cursor cursor_;
  ExpressionParser parse_{cursor_};
  bool in_loop_ = false;
};

}  // namespace

Block parse(std::string_view source, std::string_view name) {
  return Parser(source, name).block({});
}

}  // namespace synod::jinja
