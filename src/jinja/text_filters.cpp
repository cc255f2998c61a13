// Filters that read or make text.
#include "base/error.h"
#include "jinja/access.h"
#include "jinja/builtin.h"
#include "jinja/format.h"
#include "jinja/print.h"
#include "jinja/strings.h"

namespace synod::jinja {
namespace {

// `text`, as Markup if the filter's input was.
Value like(const Value& self, Text text) {
  if (self.is_markup()) return Markup{std::move(text)};
  return text;
}

Value string(const Value& self, const Arguments&) { return like(self, to_text(self)); }
Value safe(const Value& self, const Arguments&) { return Markup{to_text(self)}; }
Value escaped(const Value& self, const Arguments&) { return Markup{escape(self)}; }
Value force_escaped(const Value& self, const Arguments&) { return Markup{escape(to_text(self))}; }

template <Case wanted>
Value in_case(const Value& self, const Arguments&) {
  return like(self, change_case(to_text(self), wanted));
}

Value capitalize(const Value& self, const Arguments&) {
  return like(self, capitalize_words(
                        to_text(self), [](char32_t) { return false; }, Case::title));
}

Value title(const Value& self, const Arguments&) {
  const auto starts_word = [](char32_t code) {
    return is_space(code) || std::u32string_view(U"-({[<").find(code) != kNotFound;
  };
  return capitalize_words(to_text(self), starts_word, Case::upper);
}

Value trim(const Value& self, const Arguments& args) {
  return like(self, strip(to_text(self), Side::both, args.text_or_null(0)));
}

Value center(const Value& self, const Arguments& args) {
  return like(self, pad(to_text(self), args.index_or(0, 80), Side::both, Text(" ")));
}

Value replaced(const Value& self, const Arguments& args) {
  return replace(to_text(self), to_text(args[0]), to_text(args[1]), args.index_or(2, -1));
}

Value format(const Value& self, const Arguments& args) {
  if (args.named.empty()) {
    List values;
    values.extend(args.positional);
    return format_percent(to_text(self), {std::move(values), Sequence::tuple});
  }
  if (!args.positional.empty()) throw Error("'format' takes named arguments or others, not both");
  Dict values;
  for (const auto& [name, value] : args.named) values.set(name, value);
  return format_percent(to_text(self), std::move(values));
}

Value indent(const Value& self, const Arguments& args) {
  const Text margin =
      args[0].is(Kind::string) ? args[0].text() : repeat(Text(" "), args.index_or(0, 4));
  const List lines = split_lines(Text(self.text()).append("\n"), false);
  Text out;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) out.append("\n");
    if (i == 0 ? args.flag(1) : args.flag(2) || lines[i].truthy()) out.append(margin);
    out.append(lines[i].text());
  }
  return like(self, out);
}

Value truncated(const Value& self, const Arguments& args) {
  const int64_t limit = args.index_or(0, 255);
  const Text ending = args.text_or(2, "...");
  const int64_t kept = limit - static_cast<int64_t>(count_characters(ending));
  if (kept < 0) throw Error("the length of 'truncate' is less than that of its ending");
  if (std::cmp_less_equal(length(self), limit + args.index_or(3, 5))) return self;
  Text head = self.text().sub(0, offset_of(self.text(), kept));
  if (!args.flag(1)) head = head.sub(0, find_last(head.view(), " "));
  return head.append(ending);
}

Value word_count(const Value& self, const Arguments&) {
  size_t words = 0;
  bool in_word = false;
  all_characters(to_text(self).view(), [&](Character next) {
    const bool was_in_word = std::exchange(in_word, is_alphanumeric(next.code) || next.code == '_');
    words += in_word && !was_in_word;
    return true;
  });
  return words;
}

Text percent_encode(const Value& value, bool in_query) {
  return rewrite(to_text(value), [&](std::string& out, Character next) {
    const bool plain = next.code < 0x80 && is_alphanumeric(next.code);
    if (plain || std::u32string_view(in_query ? U"_.-~" : U"_.-~/").find(next.code) != kNotFound) {
      out += next.bytes;
    } else if (in_query && next.code == ' ') {
      out += '+';
    } else {
      for (const char byte : next.bytes) out += fmt::format("%{:02X}", static_cast<uint8_t>(byte));
    }
  });
}

Value url_encode(const Value& self, const Arguments&) {
  if (self.is(Kind::string) || !is_iterable(self)) return percent_encode(self, false);
  const Value pairs = self.is(Kind::dict) ? pairs_of(self.dict()) : iterate(self);
  List fields;
  for (const Value& pair : pairs.list()) {
    if (pair.list().size() != 2) pair.refuse("a pair");
    Text field = percent_encode(pair.list()[0], true);
    fields.push(field.append("=").append(percent_encode(pair.list()[1], true)));
  }
  return join(fields, Text("&"));
}

constexpr Builtin kFilters[] = {
    {"capitalize", "", capitalize},
    {"center", "width?", center},
    {"e", "", escaped},
    {"escape", "", escaped},
    {"forceescape", "", force_escaped},
    {"format", "*", format},
    {"indent", "width? first? blank?", indent},
    {"lower", "", in_case<Case::lower>},
    {"replace", "old new count?", replaced},
    {"safe", "", safe},
    {"string", "", string},
    {"title", "", title},
    {"trim", "chars?", trim},
    {"truncate", "length? killwords? end? leeway?", truncated},
    {"upper", "", in_case<Case::upper>},
    {"urlencode", "", url_encode},
    {"wordcount", "", word_count},
};

}  // namespace

std::span<const Builtin> text_filters() { return kFilters; }

}  // namespace synod::jinja
