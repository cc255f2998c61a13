#include "jinja/cursor.h"

#include <algorithm>

#include "jinja/budget.h"
#include "jinja/template_error.h"

namespace synod::jinja {

using Type = Lexeme::Type;

Cursor::Level::Level(Cursor& cursor) : cursor_(cursor) { cursor.check_depth(++cursor.depth_); }

Cursor::Cursor(std::string_view source, std::string_view name)
    : lexemes_(lex(source, name)), name_(name) {}

const Lexeme& Cursor::peek(size_t ahead) const {
  return lexemes_[std::min(position_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& Cursor::take() { return at(Type::end) ? peek() : lexemes_[position_++]; }

bool Cursor::at(std::string_view word, size_t ahead) const {
  const Lexeme& next = peek(ahead);
  return (next.type == Type::name || next.type == Type::symbol) && next.text == word;
}

bool Cursor::accept(std::string_view word) {
  if (!at(word)) return false;
  take();
  return true;
}

void Cursor::expect(std::string_view word) {
  if (!accept(word)) fail_expecting(fmt::format("'{}'", word));
}

const Lexeme& Cursor::expect(Type type, std::string_view description) {
  if (!at(type)) fail_expecting(description);
  return take();
}

bool Cursor::mentions(std::string_view name, size_t since) const {
  for (size_t i = since; i < position_; ++i) {
    const bool is_member = lexemes_[i - 1].type == Type::symbol && lexemes_[i - 1].text == ".";
    if (lexemes_[i].type == Type::name && lexemes_[i].text == name && !is_member) return true;
  }
  return false;
}

void Cursor::fail(std::string_view cause) const { throw TemplateError(name_, line(), cause); }

void Cursor::fail_expecting(std::string_view description) const {
  const std::string found = at(Type::end)      ? "the end of the template"
                            : at(Type::string) ? "a string"
                                               : fmt::format("'{}'", peek().text);
  fail(fmt::format("expected {}, found {}", description, found));
}

void Cursor::check_depth(int depth) const {
  if (depth > kMaxSyntaxDepth) {
    fail(fmt::format("the template is nested more than {} levels deep", kMaxSyntaxDepth));
  }
}

}  // namespace synod::jinja
