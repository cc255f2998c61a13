#include "jinja/value.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "jinja/compare.h"
#include "jinja/object.h"

namespace synod::jinja {
namespace {

constexpr size_t kFewKeys = 8;  // up to this many, a search beats hashing

int depth_around(const Value& item) {
  const int depth = item.is(Kind::list)   ? item.list().depth()
                    : item.is(Kind::dict) ? item.dict().depth()
                                          : 0;
  if (depth >= kMaxValueDepth) {
    throw Error("a value is nested more than {} levels deep", kMaxValueDepth);
  }
  return depth + 1;
}

}  // namespace

Value::Value() = default;
Value::Value(Undefined undefined) : data_(std::move(undefined)) {}
Value::Value(std::nullptr_t) : data_(std::in_place_type<std::nullptr_t>) {}
Value::Value(Integer integer) : data_(std::in_place_type<Integer>, integer) {}
Value::Value(double real) : data_(std::in_place_type<double>, real) {}
Value::Value(Text text) : data_(std::move(text)) {}
Value::Value(Markup markup) : data_(std::move(markup)) {}
Value::Value(std::shared_ptr<Object> object) : data_(std::move(object)) {}
Value::Value(const Value&) = default;
Value::Value(Value&&) noexcept = default;
Value::~Value() = default;

// `other` may be an item of this value, so the old contents go last.
Value& Value::operator=(const Value& other) { return *this = Value(other); }
Value& Value::operator=(Value&&) noexcept = default;

Value::Value(List list, Sequence sequence) {
  list.sequence_ = sequence;
  list.charge_.add(sizeof(List));
  data_ = std::make_shared<const List>(std::move(list));
}

Value::Value(Dict dict) {
  dict.charge_.add(sizeof(Dict));
  data_ = std::make_shared<const Dict>(std::move(dict));
}

Kind Value::kind() const {
  using enum Kind;
  static constexpr std::array kKinds = {undefined, none,   boolean, integer, real,
                                        string,    string, list,    dict,    object};
  return kKinds[data_.index()];
}

bool Value::is(Sequence wanted) const { return is(Kind::list) && list().sequence() == wanted; }

std::string_view Value::type_name() const {
  static constexpr std::array kTypes = {"Undefined", "NoneType", "bool", "int", "float",
                                        "str",       "Markup",   "list", "dict"};
  static constexpr std::array kSequences = {"list",      "tuple",       "tuple",      "range",
                                            "dict_keys", "dict_values", "dict_items", "generator"};
  if (is(Kind::object)) return object().type_name();
  if (is(Kind::list)) return kSequences[static_cast<size_t>(list().sequence())];
  return kTypes[data_.index()];
}

bool Value::truthy() const {
  if (is_whole()) return integer() != 0;
  if (is(Kind::real)) return real() != 0;
  if (is(Kind::string)) return !text().empty();
  if (is(Kind::list)) return is(Sequence::generator) || !list().empty();
  if (is(Kind::dict)) return !dict().empty();
  return is(Kind::object);
}

template <class T>
const T& Value::get(std::string_view expected) const {
  if (const T* held = std::get_if<T>(&data_)) return *held;
  refuse(expected);
}

const Undefined& Value::undefined() const { return get<Undefined>("an undefined value"); }

Integer Value::integer() const {
  return is(Kind::boolean) ? std::get<bool>(data_) : get<Integer>("an integer");
}

int64_t Value::index() const {
  constexpr Integer kFar = Integer{1} << 60;
  return static_cast<int64_t>(std::clamp(integer(), -kFar, kFar));
}

double Value::real() const {
  return is_whole() ? static_cast<double>(integer()) : get<double>("a number");
}

const Text& Value::text() const {
  return is_markup() ? std::get<Markup>(data_).text : get<Text>("a string");
}

const List& Value::list() const { return *get<std::shared_ptr<const List>>("a list"); }
const Dict& Value::dict() const { return *get<std::shared_ptr<const Dict>>("a dict"); }
Object& Value::object() const { return *get<std::shared_ptr<Object>>("something to call"); }

void Value::require_defined() const {
  const auto* missing = std::get_if<Undefined>(&data_);
  if (!missing) return;
  const std::string_view name = missing->name.view();
  if (name.empty()) throw Error("a value is undefined");
  if (missing->why == Undefined::Why::no_member) throw Error("there is no member '{}'", name);
  if (missing->why == Undefined::Why::mutates) {
    throw Error("'{}' would change a list or dict, which a chat template may not do", name);
  }
  throw Error("'{}' is undefined", name);
}

void Value::refuse(std::string_view expected) const {
  require_defined();
  throw Error("expected {}, found a value of type '{}'", expected, type_name());
}

List List::of(std::initializer_list<Value> items) {
  List list;
  for (const Value& item : items) list.push(item);
  return list;
}

void List::push(Value item) {
  spend(1);
  depth_ = std::max(depth_, depth_around(item));
  if (items_.size() == items_.capacity()) {
    const size_t more = std::max<size_t>(items_.size(), 2);
    charge_.add(more * sizeof(Value));
    items_.reserve(items_.size() + more);
  }
  items_.push_back(std::move(item));
}

void List::extend(const List& other) {
  for (const Value& item : other) push(item);
}

void List::reverse() { std::reverse(items_.begin(), items_.end()); }

List List::consume(size_t count) const {
  List taken;
  while (taken.size() < count && consumed_ < size()) taken.push(items_[consumed_++]);
  return taken;
}

size_t Dict::position(const Value& key) const {
  if (positions_.empty()) {
    const auto matches = [&](const Entry& entry) { return equal(entry.key, key); };
    return std::ranges::find_if(entries_, matches) - entries_.begin();
  }
  for (auto [at, last] = positions_.equal_range(hash(key)); at != last; ++at) {
    spend(1);
    if (equal(entries_[at->second].key, key)) return at->second;
  }
  return size();
}

const Value* Dict::find(const Value& key) const {
  const size_t at = position(key);
  return at < size() ? &entries_[at].value : nullptr;
}

void Dict::set(Value key, Value value) {
  spend(1);
  if (!is_hashable(key)) key.refuse("a string, a number or a tuple as a key");
  depth_ = std::max({depth_, depth_around(key), depth_around(value)});
  if (const size_t at = position(key); at < size()) {
    entries_[at].value = std::move(value);
    return;
  }
  charge_.add(2 * sizeof(Entry));
  entries_.push_back({std::move(key), std::move(value)});
  if (size() <= kFewKeys) return;
  for (size_t at = positions_.size(); at < size(); ++at) {
    positions_.emplace(hash(entries_[at].key), at);
  }
}

}  // namespace synod::jinja
