#include "jinja/compare.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "jinja/access.h"
#include "jinja/strings.h"

namespace synod::jinja {
namespace {

std::partial_ordering order_numbers(const Value& left, const Value& right) {
  if (left.is_whole() && right.is_whole()) return left.integer() <=> right.integer();
  const auto widen = [](const Value& number) -> long double {
    return number.is_whole() ? static_cast<long double>(number.integer()) : number.real();
  };
  return widen(left) <=> widen(right);
}

bool alike_sequences(const Value& left, const Value& right) {
  return left.is(Kind::list) && right.is(Kind::list) && left.type_name() == right.type_name();
}

bool equal_dicts(const Dict& left, const Dict& right) {
  return left.size() == right.size() && std::ranges::all_of(left, [&](const Dict::Entry& entry) {
           spend(1);
           const Value* other = right.find(entry.key);
           return other && equal(entry.value, *other);
         });
}

// The index of the first items that differ, or the size of the shorter list.
size_t first_difference(const List& left, const List& right) {
  size_t at = 0;
  for (; at < left.size() && at < right.size(); ++at) {
    spend(1);
    if (!equal(left[at], right[at])) break;
  }
  return at;
}

}  // namespace

bool equal(const Value& left, const Value& right) {
  const Kind kind = left.kind();
  if (kind == Kind::string && right.is(Kind::string)) {
    if (left.text().size() != right.text().size()) return false;
    spend_copying(left.text().size());
    return left.text().view() == right.text().view();
  }
  if (left.is_number() && right.is_number()) return std::is_eq(order_numbers(left, right));
  if (kind != right.kind()) return false;
  if (kind == Kind::object) return &left.object() == &right.object();
  if (kind == Kind::dict) return equal_dicts(left.dict(), right.dict());
  if (kind != Kind::list) return true;
  return alike_sequences(left, right) && left.list().size() == right.list().size() &&
         first_difference(left.list(), right.list()) == left.list().size();
}

std::partial_ordering order(const Value& left, const Value& right) {
  spend(1);
  if (left.is_number() && right.is_number()) return order_numbers(left, right);
  if (left.is(Kind::string) && right.is(Kind::string)) {
    spend_copying(std::min(left.text().size(), right.text().size()));
    return left.text().view() <=> right.text().view();  // UTF-8 sorts as its code points do
  }
  if (alike_sequences(left, right)) {
    const List& first = left.list();
    const List& second = right.list();
    const size_t at = first_difference(first, second);
    if (at < first.size() && at < second.size()) return order(first[at], second[at]);
    return first.size() <=> second.size();
  }
  left.require_defined();
  right.require_defined();
  throw Error("'{}' and '{}' cannot be compared", left.type_name(), right.type_name());
}

bool contains(const Value& container, const Value& item) {
  if (container.is(Kind::string)) {
    return find(container.text().view(), item.text().view()) != kNotFound;
  }
  if (container.is(Kind::dict)) {
    if (!is_hashable(item)) item.refuse("a string, a number or a tuple as a key");
    return container.dict().find(item) != nullptr;
  }
  const Value items = iterate(container);
  return std::ranges::any_of(items.list(), [&](const Value& candidate) {
    spend(1);
    return equal(candidate, item);
  });
}

bool is_hashable(const Value& value) {
  if (!value.is_tuple()) return !value.is(Kind::list) && !value.is(Kind::dict);
  spend(value.list().size());
  return std::ranges::all_of(value.list(), is_hashable);
}

size_t hash(const Value& value) {
  if (value.is(Kind::string)) {
    spend_copying(value.text().size());
    return std::hash<std::string_view>()(value.text().view());
  }
  if (value.is_number()) return std::hash<double>()(value.real());
  size_t mixed = 0;
  if (value.is_tuple()) {
    spend(value.list().size());
    for (const Value& item : value.list()) mixed = mixed * 1'000'003 + hash(item);
  }
  return mixed;
}

std::vector<size_t> sorted_positions(const List& keys, bool descending) {
  std::vector<size_t> positions(keys.size());
  std::iota(positions.begin(), positions.end(), 0);
  std::stable_sort(positions.begin(), positions.end(), [&](size_t first, size_t second) {
    if (descending) std::swap(first, second);
    return std::is_lt(order(keys[first], keys[second]));
  });
  return positions;
}

}  // namespace synod::jinja
