// The methods of Python's str.
#include <algorithm>
#include <optional>

#include "base/error.h"
#include "jinja/access.h"
#include "jinja/builtin.h"
#include "jinja/format.h"
#include "jinja/print.h"
#include "jinja/strings.h"

namespace synod::jinja {
namespace {

// The part of `self` that the `start` and `end` arguments choose, and the index where it starts.
struct Window {
  Text text;
  int64_t start = 0;
};

std::optional<Window> window(const Value& self, const Arguments& args) {
  if (!args.has(1) && !args.has(2)) return Window{self.text()};
  const auto size = static_cast<int64_t>(length(self));
  const auto resolve = [&](int64_t at) { return at < 0 ? std::max<int64_t>(at + size, 0) : at; };
  const int64_t start = resolve(args.index_or(1, 0));
  const int64_t end = std::min(resolve(args.index_or(2, size)), size);
  if (start > end) return std::nullopt;
  return Window{get_slice(self, start, end, nullptr).text(), start};
}

size_t find_from(Side side, const Text& text, const Text& part) {
  return side == Side::left ? find(text.view(), part.view()) : find_last(text.view(), part.view());
}

template <Side side>
Value find_part(const Value& self, const Arguments& args) {
  const auto within = window(self, args);
  const size_t at = within ? find_from(side, within->text, args[0].text()) : kNotFound;
  if (at == kNotFound) return int64_t{-1};
  return within->start + count_characters(within->text.sub(0, at));
}

template <Side side>
Value index_of_part(const Value& self, const Arguments& args) {
  Value index = find_part<side>(self, args);
  if (index.integer() < 0) throw Error("the string lacks {}", repr(args[0]).view());
  return index;
}

Value count(const Value& self, const Arguments& args) {
  const auto within = window(self, args);
  const std::string_view part = args[0].text().view();
  size_t found = 0;
  if (!within) return found;
  if (part.empty()) return count_characters(within->text) + 1;
  for (size_t at = 0; (at = find(within->text.view(), part, at)) != kNotFound; at += part.size()) {
    ++found;
  }
  return found;
}

bool has_affix(Side side, const Text& text, const Text& affix) {
  spend_copying(affix.size());
  return side == Side::left ? text.view().starts_with(affix.view())
                            : text.view().ends_with(affix.view());
}

template <Side side>
Value has_any_affix(const Value& self, const Arguments& args) {
  const auto within = window(self, args);
  const auto matches = [&](const Value& affix) {
    return within && has_affix(side, within->text, affix.text());
  };
  return args[0].is_tuple() ? std::ranges::any_of(args[0].list(), matches) : matches(args[0]);
}

template <Side side>
Value remove_affix(const Value& self, const Arguments& args) {
  const Text& text = self.text();
  const size_t size = has_affix(side, text, args[0].text()) ? args[0].text().size() : 0;
  return side == Side::left ? text.sub(size) : text.sub(0, text.size() - size);
}

template <Side side>
Value partition(const Value& self, const Arguments& args) {
  const Text& text = self.text();
  if (args[0].text().empty()) throw Error("the separator is empty");
  size_t begin = find_from(side, text, args[0].text());
  size_t end = begin + args[0].text().size();
  if (begin == kNotFound) begin = end = side == Side::left ? text.size() : 0;
  return {List::of({text.sub(0, begin), text.sub(begin, end), text.sub(end)}), Sequence::tuple};
}

template <Side side>
Value stripped(const Value& self, const Arguments& args) {
  return strip(self.text(), side, args.text_or_null(0));
}

template <Side side>
Value parts(const Value& self, const Arguments& args) {
  return split(self.text(), args.text_or_null(0), args.index_or(1, -1), side);
}

Value lines(const Value& self, const Arguments& args) {
  return split_lines(self.text(), args.flag(0));
}

template <Side side>
Value padded(const Value& self, const Arguments& args) {
  return pad(self.text(), args[0].index(), side, args.text_or(1, " "));
}

Value zero_filled(const Value& self, const Arguments& args) {
  const Text& text = self.text();
  const int sign = text.view().starts_with('-') || text.view().starts_with('+') ? 1 : 0;
  return text.sub(0, sign).append(
      pad(text.sub(sign), args[0].index() - sign, Side::left, Text("0")));
}

template <Case wanted>
Value in_case(const Value& self, const Arguments&) {
  return change_case(self.text(), wanted);
}

Value capitalized(const Value& self, const Arguments&) {
  return capitalize_words(
      self.text(), [](char32_t) { return false; }, Case::title);
}

Value titled(const Value& self, const Arguments&) {
  return capitalize_words(
      self.text(), [](char32_t code) { return !is_cased(code); }, Case::title);
}

Value case_swapped(const Value& self, const Arguments&) {
  return rewrite(self.text(), [](std::string& out, Character character) {
    append_in_case(out, character, is_upper(character.code) ? Case::lower : Case::upper);
  });
}

bool is_ascii(char32_t code) { return code < 0x80; }

template <bool (*belongs)(char32_t), bool if_empty = false>
Value consists_of(const Value& self, const Arguments&) {
  if (self.text().empty()) return if_empty;
  return all_characters(self.text().view(), [](Character next) { return belongs(next.code); });
}

// Whether there are cased characters, and all are in one case.
template <bool (*in_that_case)(char32_t)>
Value has_one_case(const Value& self, const Arguments&) {
  bool any = false;
  const bool all = all_characters(self.text().view(), [&](Character next) {
    any |= is_cased(next.code);
    return !is_cased(next.code) || in_that_case(next.code);
  });
  return all && any;
}

Value is_titled(const Value& self, const Arguments& args) {
  const std::string_view text = self.text().view();
  return titled(self, args).text().view() == text &&
         !all_characters(text, [](Character next) { return !is_cased(next.code); });
}

Value replaced(const Value& self, const Arguments& args) {
  return replace(self.text(), args[0].text(), args[1].text(), args.index_or(2, -1));
}

Value joined(const Value& self, const Arguments& args) {
  const Value items = iterate(args[0]);
  for (const Value& item : items.list()) {
    if (!item.is(Kind::string)) item.refuse("a string to join");
  }
  return join(items.list(), self.text());
}

Value formatted(const Value& self, const Arguments& args) {
  return format_braces(self.text(), args);
}

constexpr Builtin kMethods[] = {
    {"capitalize", "", capitalized},
    {"casefold", "", in_case<Case::folded>},
    {"center", "width fillchar?", padded<Side::both>},
    {"count", "sub start? end?", count},
    {"endswith", "suffix start? end?", has_any_affix<Side::right>},
    {"find", "sub start? end?", find_part<Side::left>},
    {"format", "*", formatted},
    {"index", "sub start? end?", index_of_part<Side::left>},
    {"isalnum", "", consists_of<is_alphanumeric>},
    {"isalpha", "", consists_of<is_letter>},
    {"isascii", "", consists_of<is_ascii, true>},
    {"isdecimal", "", consists_of<is_decimal>},
    {"isdigit", "", consists_of<is_digit>},
    {"islower", "", has_one_case<is_lower>},
    {"isnumeric", "", consists_of<is_numeric>},
    {"isprintable", "", consists_of<is_printable, true>},
    {"isspace", "", consists_of<is_space>},
    {"istitle", "", is_titled},
    {"isupper", "", has_one_case<is_upper>},
    {"join", "iterable", joined},
    {"ljust", "width fillchar?", padded<Side::right>},
    {"lower", "", in_case<Case::lower>},
    {"lstrip", "chars?", stripped<Side::left>},
    {"partition", "sep", partition<Side::left>},
    {"removeprefix", "prefix", remove_affix<Side::left>},
    {"removesuffix", "suffix", remove_affix<Side::right>},
    {"replace", "old new count?", replaced},
    {"rfind", "sub start? end?", find_part<Side::right>},
    {"rindex", "sub start? end?", index_of_part<Side::right>},
    {"rjust", "width fillchar?", padded<Side::left>},
    {"rpartition", "sep", partition<Side::right>},
    {"rsplit", "sep? maxsplit?", parts<Side::right>},
    {"rstrip", "chars?", stripped<Side::right>},
    {"split", "sep? maxsplit?", parts<Side::left>},
    {"splitlines", "keepends?", lines},
    {"startswith", "prefix start? end?", has_any_affix<Side::left>},
    {"strip", "chars?", stripped<Side::both>},
    {"swapcase", "", case_swapped},
    {"title", "", titled},
    {"upper", "", in_case<Case::upper>},
    {"zfill", "width", zero_filled},
};

}  // namespace

std::span<const Builtin> string_methods() { return kMethods; }

}  // namespace synod::jinja
