// Filters on lists and on whatever else can be looped over.
#include "base/error.h"
#include "jinja/access.h"
#include "jinja/arithmetic.h"
#include "jinja/builtin.h"
#include "jinja/compare.h"
#include "jinja/print.h"
#include "jinja/strings.h"

namespace synod::jinja {
namespace {

// Reads a filter's `attribute` from an item. It is a dotted path in which digits index a list, as
// in "calls.0.name", or a key of another type. Without one, an item stands for itself.
class Getter {
 public:
  Getter(const Value& attribute, bool keep_case, Value fallback = nullptr)
      : keep_case_(keep_case), fallback_(std::move(fallback)) {
    if (attribute.is(Kind::string)) {
      const Text dot(".");
      for (const Value& part : split(attribute.text(), &dot, -1, Side::left)) {
        const std::string_view name = part.text().view();
        const bool numeric = !name.empty() && name.find_first_not_of("0123456789") == kNotFound;
        path_.push(numeric ? parse_integer(name, 10) : part);
      }
    } else if (!attribute.is(Kind::none)) {
      path_.push(attribute);
    }
  }

  Value operator()(Value item) const {
    spend(path_.size());
    for (const Value& key : path_) {
      item = get_item(item, key);
      if (item.is(Kind::undefined) && !fallback_.is(Kind::none)) item = fallback_;
    }
    if (!keep_case_ && item.is(Kind::string)) return change_case(item.text(), Case::lower);
    return item;
  }

  List of_each(const Value& items) const {
    List results;
    for (const Value& item : items.list()) results.push((*this)(item));
    return results;
  }

 private:
  List path_;
  bool keep_case_;
  Value fallback_;
};

Value or_none(const Arguments& args, size_t index) {
  return args.passed(index) ? args[index] : nullptr;
}

Value generator(List items) { return {std::move(items), Sequence::generator}; }

List copy_items(const Value& value) {
  List items;
  items.extend(iterate(value).list());
  return items;
}

// The arguments that a filter passes on to the filter or test that it names.
Arguments arguments_from(const Arguments& args, size_t first) {
  Arguments rest;
  for (size_t i = first; i < args.positional.size(); ++i) rest.positional.push(args[i]);
  for (const auto& [name, value] : args.named) rest.named.set(name, value);
  return rest;
}

List in_order_of(const List& items, const List& keys, bool descending) {
  List sorted;
  for (const size_t at : sorted_positions(keys, descending)) sorted.push(items[at]);
  return sorted;
}

Value size(const Value& self, const Arguments&) { return length(self); }
Value to_list(const Value& self, const Arguments&) { return copy_items(self); }

Value first(const Value& self, const Arguments&) {
  if (self.is(Kind::string)) return get_item(self, Integer{0});
  return get_item(self.is(Sequence::generator) ? self.list().consume(1)
                  : self.is_indexed()          ? self
                                               : copy_items(self),
                  Integer{0});
}

Value last(const Value& self, const Arguments&) {
  const bool indexed = self.is(Kind::string) || self.is_indexed();
  return get_item(indexed ? self : copy_items(self), Integer{-1});
}

Value reversed(const Value& self, const Arguments&) {
  List items = copy_items(self);
  items.reverse();
  if (self.is(Kind::string)) return join(items, Text());
  return {std::move(items), self.is(Sequence::generator) ? Sequence::list : Sequence::generator};
}

Value items_of(const Value& self, const Arguments&) {
  return generator(self.is(Kind::undefined) ? List() : pairs_of(self.dict()));
}

Value joined(const Value& self, const Arguments& args) {
  return join(Getter(or_none(args, 1), true).of_each(iterate(self)), to_text(args[0]));
}

Value sum(const Value& self, const Arguments& args) {
  Value total = args.passed(1) ? args[1] : Integer{0};
  for (const Value& term : Getter(or_none(args, 0), true).of_each(iterate(self))) {
    total = add(total, term);
  }
  return total;
}

template <bool greatest>
Value extreme(const Value& self, const Arguments& args) {
  const Value items = iterate(self);
  const List keys = Getter(or_none(args, 1), args.flag(0)).of_each(items);
  if (keys.empty()) return {};
  size_t best = 0;
  for (size_t i = 1; i < keys.size(); ++i) {
    const auto ordering = order(keys[i], keys[best]);
    if (greatest ? std::is_gt(ordering) : std::is_lt(ordering)) best = i;
  }
  return items.list()[best];
}

Value unique(const Value& self, const Arguments& args) {
  const Getter key_of(or_none(args, 1), args.flag(0));
  Dict seen;
  List kept;
  for (const Value& item : copy_items(self)) {
    seen.set(key_of(item), nullptr);
    if (seen.size() > kept.size()) kept.push(item);
  }
  return generator(std::move(kept));
}

// Its attribute may be several, between commas.
Value sorted(const Value& self, const Arguments& args) {
  const Text comma(",");
  const List attributes = args[2].is(Kind::string) ? split(args[2].text(), &comma, -1, Side::left)
                                                   : List::of({or_none(args, 2)});
  const List items = copy_items(self);
  List keys;
  for (const Value& item : items) {
    List key;
    for (const Value& attribute : attributes) key.push(Getter(attribute, args.flag(1))(item));
    keys.push(std::move(key));
  }
  return in_order_of(items, keys, args.flag(0));
}

Value sorted_dict(const Value& self, const Arguments& args) {
  const Text by = args.text_or(1, "key");
  if (by.view() != "key" && by.view() != "value") {
    throw Error("'dictsort' sorts by key or by value, not by '{}'", by.view());
  }
  const Value pairs = pairs_of(self.dict());
  const Getter key_of(Integer{by.view() == "value"}, args.flag(0));
  return in_order_of(pairs.list(), key_of.of_each(pairs), args.flag(2));
}

Value grouped(const Value& self, const Arguments& args) {
  const Getter key_of(args[0], args.flag(2), or_none(args, 1));
  const Getter label_of(args[0], true, or_none(args, 1));
  const Value unsorted = iterate(self);
  const List items = in_order_of(unsorted.list(), key_of.of_each(unsorted), false);
  List groups;
  for (size_t at = 0; at < items.size();) {
    const Value key = key_of(items[at]);
    const Value label = label_of(items[at]);
    List members;
    do {
      members.push(items[at++]);
    } while (at < items.size() && equal(key_of(items[at]), key));
    groups.push({List::of({label, std::move(members)}), Sequence::group});
  }
  return groups;
}

Value mapped(const Value& self, const Arguments& args) {
  if (!self.truthy()) return generator({});
  if (args.positional.empty()) {
    const Value* attribute = args.named.find("attribute");
    const Value* fallback = args.named.find("default");
    if (!attribute) throw Error("'map' needs a filter or an attribute");
    return generator(
        Getter(*attribute, true, fallback ? *fallback : nullptr).of_each(iterate(self)));
  }
  const Builtin& filter = filter_named(args[0].text().view());
  const Arguments rest = arguments_from(args, 1);
  List results;
  for (const Value& item : copy_items(self)) results.push(filter(item, rest));
  return generator(std::move(results));
}

template <bool wanted, bool by_attribute>
Value selected(const Value& self, const Arguments& args) {
  if (!self.truthy()) return generator({});
  if (by_attribute && args.positional.empty()) throw Error("the attribute to test is missing");
  const Getter subject_of(by_attribute ? args[0] : nullptr, true);
  const size_t named_at = by_attribute ? 1 : 0;
  const Builtin* test =
      args.positional.size() > named_at ? &test_named(args[named_at].text().view()) : nullptr;
  const Arguments rest = arguments_from(args, named_at + 1);
  List kept;
  for (const Value& item : copy_items(self)) {
    const Value subject = subject_of(item);
    if ((test ? (*test)(subject, rest) : subject).truthy() == wanted) kept.push(item);
  }
  return generator(std::move(kept));
}

size_t positive_count(const Value& count) {
  if (count.index() < 1) throw Error("the count must be at least 1, not {}", count.index());
  return count.index();
}

// Rows of a given length.
Value batches(const Value& self, const Arguments& args) {
  const size_t width = positive_count(args[0]);
  const List items = copy_items(self);
  List rows;
  for (size_t at = 0; at < items.size();) {
    List row;
    while (row.size() < width && at < items.size()) row.push(items[at++]);
    while (row.size() < width && args.has(1)) row.push(args[1]);
    rows.push(std::move(row));
  }
  return generator(std::move(rows));
}

// A given number of columns, the longer ones first.
Value slices(const Value& self, const Arguments& args) {
  const size_t count = positive_count(args[0]);
  const List items = copy_items(self);
  List columns;
  for (size_t at = 0; columns.size() < count;) {
    const bool longer = columns.size() < items.size() % count;
    List column;
    while (column.size() < items.size() / count + longer) column.push(items[at++]);
    if (!longer && args.has(1)) column.push(args[1]);
    columns.push(std::move(column));
  }
  return generator(std::move(columns));
}

constexpr Builtin kFilters[] = {
    {"batch", "linecount fill_with?", batches},
    {"count", "", size},
    {"dictsort", "case_sensitive? by? reverse?", sorted_dict},
    {"first", "", first},
    {"groupby", "attribute default? case_sensitive?", grouped},
    {"items", "", items_of},
    {"join", "d? attribute?", joined},
    {"last", "", last},
    {"length", "", size},
    {"list", "", to_list},
    {"map", "*", mapped},
    {"max", "case_sensitive? attribute?", extreme<true>},
    {"min", "case_sensitive? attribute?", extreme<false>},
    {"reject", "*", selected<false, false>},
    {"rejectattr", "*", selected<false, true>},
    {"reverse", "", reversed},
    {"select", "*", selected<true, false>},
    {"selectattr", "*", selected<true, true>},
    {"slice", "slices fill_with?", slices},
    {"sort", "reverse? case_sensitive? attribute?", sorted},
    {"sum", "attribute? start?", sum},
    {"unique", "case_sensitive? attribute?", unique},
};

}  // namespace

std::span<const Builtin> sequence_filters() { return kFilters; }

}  // namespace synod::jinja
