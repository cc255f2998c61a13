#include "jinja/print.h"

#include <fmt/core.h>

#include <cmath>

#include "jinja/strings.h"

namespace synod::jinja {
namespace {

void write_quoted(Text& result, const Text& text) {
  const bool has_single = find(text.view(), "'") != kNotFound;
  const std::string_view quote = has_single && find(text.view(), "\"") == kNotFound ? "\"" : "'";
  const Text escaped = rewrite(text, [&](std::string& out, Character character) {
    const uint32_t code = character.code;
    if (code == '\n' || code == '\r' || code == '\t') {
      out += code == '\n' ? "\\n" : code == '\r' ? "\\r" : "\\t";
    } else if (is_printable(code)) {
      if (code == '\\' || character.bytes == quote) out += '\\';
      out += character.bytes;
    } else {
      out += code < 0x100     ? fmt::format("\\x{:02x}", code)
             : code < 0x10000 ? fmt::format("\\u{:04x}", code)
                              : fmt::format("\\U{:08x}", code);
    }
  });
  result.append(quote).append(escaped).append(quote);
}

void write_repr(Text& out, const Value& value);

void write_sequence(Text& out, const Value& value) {
  const bool named = !value.is_indexed();
  if (named) out.append(value.type_name()).append("(");
  out.append(value.is_tuple() ? "(" : "[");
  std::string_view separator;
  for (const Value& item : value.list()) {
    write_repr(out.append(std::exchange(separator, ", ")), item);
  }
  out.append(!value.is_tuple() ? "]" : value.list().size() == 1 ? ",)" : ")");
  if (named) out.append(")");
}

void write_dict(Text& out, const Dict& dict) {
  out.append("{");
  std::string_view separator;
  for (const auto& [key, value] : dict) {
    write_repr(out.append(std::exchange(separator, ", ")), key);
    write_repr(out.append(": "), value);
  }
  out.append("}");
}

void write_repr(Text& out, const Value& value) {
  switch (value.kind()) {
    case Kind::undefined:
      out.append("Undefined");
      break;
    case Kind::none:
      out.append("None");
      break;
    case Kind::boolean:
      out.append(value.truthy() ? "True" : "False");
      break;
    case Kind::integer:
      out.append(fmt::format("{}", value.integer()));
      break;
    case Kind::real:
      out.append(real_to_string(value.real()));
      break;
    case Kind::string:
      write_quoted(out.append(value.is_markup() ? "Markup(" : ""), value.text());
      out.append(value.is_markup() ? ")" : "");
      break;
    case Kind::list:
      write_sequence(out, value);
      break;
    case Kind::dict:
      write_dict(out, value.dict());
      break;
    case Kind::object:
      out.append("<").append(value.type_name()).append(">");
      break;
  }
}

}  // namespace

Text to_text(const Value& value) {
  if (value.is(Kind::string)) return value.text();
  return value.is(Kind::undefined) ? Text() : repr(value);
}

Text repr(const Value& value) {
  Text out;
  write_repr(out, value);
  return out;
}

Text join(const List& items, const Text& separator) {
  spend(items.size());
  Text out;
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) out.append(separator);
    out.append(to_text(items[i]));
  }
  return out;
}

Text escape(const Value& value) {
  if (value.is_markup()) return value.text();
  return rewrite(to_text(value), [](std::string& out, Character character) {
    const char32_t code = character.code;
    out += code == '&'    ? "&amp;"
           : code == '<'  ? "&lt;"
           : code == '>'  ? "&gt;"
           : code == '"'  ? "&#34;"
           : code == '\'' ? "&#39;"
                          : character.bytes;
  });
}

std::string real_to_string(double real) {
  if (std::isnan(real)) return "nan";
  std::string text = fmt::format("{}", real);
  if (text.find_first_not_of("-0123456789") == std::string::npos) text += ".0";
  return text;
}

}  // namespace synod::jinja
