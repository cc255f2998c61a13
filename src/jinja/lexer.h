// A template's text to lexemes, with `trim_blocks` and `lstrip_blocks` on.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace synod::jinja {

struct Lexeme {
  enum class Type {
    data,          // text outside tags, already trimmed
    output_begin,  // {{
    tag_begin,     // {%
    close,         // }} or %}
    name,
    string,  // its escapes resolved
    integer,
    real,
    symbol,
    end,  // always the last
  };

  Type type;
  std::string text;
  int line;
};

// Any line end counts as LF, and one at the very end is dropped. Throws a TemplateError.
std::vector<Lexeme> lex(std::string_view source, std::string_view name);

}  // namespace synod::jinja
