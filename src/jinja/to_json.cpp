#include <fmt/core.h>

#include <cmath>

#include "jinja/compare.h"
#include "jinja/json.h"
#include "jinja/print.h"
#include "jinja/strings.h"

namespace synod::jinja {
namespace {

void append_escaped(std::string& out, Character character, bool ensure_ascii) {
  constexpr std::u32string_view kShort = U"\"\\\n\r\t\b\f";
  const uint32_t code = character.code;
  if (code >= 0x20 && code != '"' && code != '\\' && (code < 0x7F || !ensure_ascii)) {
    out += character.bytes;
  } else if (const size_t at = kShort.find(code); at != kNotFound) {
    out += {'\\', "\"\\nrtbf"[at]};
  } else if (code < 0x10000) {
    out += fmt::format("\\u{:04x}", code);
  } else {
    const uint32_t above = code - 0x10000;
    out += fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + (above >> 10), 0xDC00 + (above & 0x3FF));
  }
}

Text spell_scalar(const Value& value) {
  if (value.is(Kind::none)) return Text("null");
  if (value.is(Kind::boolean)) return Text(value.truthy() ? "true" : "false");
  if (!value.is_number()) value.refuse("a value that JSON can hold");
  if (std::isnan(value.real())) return Text("NaN");
  if (std::isinf(value.real())) return Text(value.real() > 0 ? "Infinity" : "-Infinity");
  return repr(value);
}

class Writer {
 public:
  explicit Writer(const JsonStyle& style) : style_(style) {}
  const Text& text() const { return out_; }

  void write(const Value& value, int level) {
    if (value.is(Kind::string)) {
      write_string(value.text());
    } else if (value.is(Kind::dict)) {
      write_dict(value.dict(), level);
    } else if (value.is(Sequence::list) || value.is_tuple()) {
      const List& list = value.list();
      write_items("[]", list.size(), level, [&](size_t i) { write(list[i], level + 1); });
    } else {
      out_.append(spell_scalar(value));
    }
  }

 private:
  void write_string(const Text& text) {
    const Text escaped = rewrite(text, [this](std::string& out, Character character) {
      append_escaped(out, character, style_.ensure_ascii);
    });
    out_.append("\"").append(escaped).append("\"");
  }

  void write_dict(const Dict& dict, int level) {
    std::vector<size_t> positions;
    if (style_.sort_keys) {
      List keys;
      for (const Dict::Entry& entry : dict) keys.push(entry.key);
      positions = sorted_positions(keys);
    }
    write_items("{}", dict.size(), level, [&](size_t i) {
      const auto& [key, value] = dict.begin()[style_.sort_keys ? positions[i] : i];
      write_string(key.is(Kind::string) ? key.text() : spell_scalar(key));
      out_.append(style_.after_key);
      write(value, level + 1);
    });
  }

  template <class WriteItem>
  void write_items(std::string_view brackets, size_t count, int level, WriteItem write_item) {
    out_.append(brackets.substr(0, 1));
    for (size_t i = 0; i < count; ++i) {
      if (i > 0) out_.append(style_.after_item);
      break_line(level + 1);
      write_item(i);
    }
    if (count > 0) break_line(level);
    out_.append(brackets.substr(1));
  }

  void break_line(int level) {
    if (style_.indent) out_.append("\n").append(repeat(*style_.indent, level));
  }

  const JsonStyle& style_;
  Text out_;
};

}  // namespace

Text to_json(const Value& value, const JsonStyle& style) {
  Writer writer(style);
  writer.write(value, 0);
  return writer.text();
}

}  // namespace synod::jinja
