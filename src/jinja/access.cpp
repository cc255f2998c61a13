#include "jinja/access.h"

#include <algorithm>
#include <array>
#include <optional>

#include "base/error.h"
#include "jinja/builtin.h"
#include "jinja/print.h"
#include "jinja/strings.h"

namespace synod::jinja {
namespace {

bool is_mutator(const Value& value, std::string_view name) {
  static constexpr std::array<std::string_view, 8> kOfList = {
      "append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"};
  static constexpr std::array<std::string_view, 5> kOfDict = {"clear", "pop", "popitem",
                                                              "setdefault", "update"};
  if (value.is(Kind::dict)) return std::ranges::count(kOfDict, name) > 0;
  return value.is(Sequence::list) && std::ranges::count(kOfList, name) > 0;
}

std::optional<Value> find_attribute(const Value& value, const Value& name) {
  if (value.is(Kind::object)) return value.object().attribute(name);
  const std::string_view word = name.text().view();
  if (const Builtin* method = find_method(value, word)) return bind_builtin(*method, value);
  if (is_mutator(value, word)) return Undefined{name.text(), Undefined::Why::mutates};
  if (value.is(Sequence::group) && word == "grouper") return value.list()[0];
  if (value.is(Sequence::group) && word == "list") return value.list()[1];
  return std::nullopt;
}

std::optional<Value> find_item(const Value& value, const Value& key) {
  if (value.is(Kind::dict)) {
    const Value* found = value.dict().find(key);
    return found ? std::optional(*found) : std::nullopt;
  }
  if (!key.is_whole() || !(value.is_indexed() || value.is(Kind::string))) return std::nullopt;
  const auto size = static_cast<int64_t>(length(value));
  const int64_t index = key.index() < 0 ? key.index() + size : key.index();
  if (index < 0 || index >= size) return std::nullopt;
  if (value.is_indexed()) return value.list()[index];
  const Text rest = value.text().sub(offset_of(value.text(), index));
  return rest.sub(0, offset_of(rest, 1));
}

Value no_member(const Value& key) {
  const bool printable = key.is(Kind::string) || key.is_number();
  return Undefined{printable ? to_text(key) : Text(), Undefined::Why::no_member};
}

}  // namespace

Value get_attribute(const Value& value, const Value& name) {
  value.require_defined();
  if (auto found = find_attribute(value, name)) return std::move(*found);
  if (auto found = find_item(value, name)) return std::move(*found);
  return no_member(name);
}

Value get_item(const Value& value, const Value& key) {
  value.require_defined();
  if (auto found = find_item(value, key)) return std::move(*found);
  return key.is(Kind::string) ? get_attribute_only(value, key) : no_member(key);
}

Value get_attribute_only(const Value& value, const Value& name) {
  value.require_defined();
  if (auto found = find_attribute(value, name)) return std::move(*found);
  return no_member(name);
}

Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (!value.is_indexed() && !value.is(Kind::string)) value.refuse("a list or a string to slice");
  const auto size = static_cast<int64_t>(length(value));
  const int64_t stride = step.is(Kind::none) ? 1 : step.index();
  if (stride == 0) throw Error("the step of a slice is zero");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = lowest + size;
  const auto resolve = [&](const Value& bound, int64_t fallback) {
    if (bound.is(Kind::none)) return fallback;
    return std::clamp(bound.index() < 0 ? bound.index() + size : bound.index(), lowest, highest);
  };
  const int64_t first = resolve(start, stride > 0 ? lowest : highest);
  const int64_t last = resolve(stop, stride > 0 ? highest : lowest);

  if (value.is(Kind::string) && stride == 1) {
    return value.text().sub(offset_of(value.text(), first), offset_of(value.text(), last));
  }
  const Value items = iterate(value);
  List chosen;
  for (int64_t at = first; stride > 0 ? at < last : at > last; at += stride) {
    chosen.push(items.list()[at]);
  }
  if (value.is(Kind::string)) return join(chosen, Text());
  return {std::move(chosen), value.is_tuple() ? Sequence::tuple : value.list().sequence()};
}

bool is_iterable(const Value& value) {
  return value.is(Kind::list) || value.is(Kind::dict) || value.is(Kind::string) ||
         value.is(Kind::undefined);
}

Value iterate(const Value& value) {
  if (value.is(Sequence::generator)) return value.list().consume(SIZE_MAX);
  if (value.is(Kind::list)) return value;
  if (!is_iterable(value)) value.refuse("something to loop over");
  List items;
  if (value.is(Kind::dict)) {
    for (const Dict::Entry& entry : value.dict()) items.push(entry.key);
  } else if (value.is(Kind::string)) {
    const Text& text = value.text();
    for (size_t at = 0; at < text.size();) {
      const size_t end = at + character_at(text.view(), at).bytes.size();
      items.push(text.sub(std::exchange(at, end), end));
    }
  }
  return items;
}

size_t length(const Value& value) {
  if (value.is(Kind::string)) return count_characters(value.text());
  if (value.is(Kind::dict)) return value.dict().size();
  if (value.is(Kind::undefined)) return 0;
  if (!value.is(Kind::list) || value.is(Sequence::generator)) {
    value.refuse("something with a length");
  }
  return value.list().size();
}

List pairs_of(const Dict& dict) {
  List pairs;
  for (const auto& [key, value] : dict) pairs.push({List::of({key, value}), Sequence::tuple});
  return pairs;
}

}  // namespace synod::jinja
