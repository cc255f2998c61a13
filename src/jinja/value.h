// The values that a template works with. They behave as Python's do.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string_view>
#include <unordered_map>
#include <variant>
#include <vector>

#include "jinja/budget.h"
#include "jinja/text.h"

namespace synod::jinja {

class Dict;
class List;
class Object;

// Holds every integer that JSON gives. Passing its range is an error.
using Integer = __int128;

// What a missing variable or member gives. It prints as nothing, is false and has no items; any
// other use is an error.
struct Undefined {
  enum class Why : uint8_t { no_variable, no_member, mutates, not_passed };

  Text name;
  Why why = Why::no_variable;
};

// Text marked by `safe` or `escape`. It escapes a plain string that is added to it.
struct Markup {
  Text text;
};

// Python's sequences, which differ in how they print, compare and index.
enum class Sequence : uint8_t { list, tuple, group, range, keys, values, items, generator };

// Cheap to copy: what it refers to is shared, and only an Object can change.
class Value {
 public:
  enum class Kind { undefined, none, boolean, integer, real, string, list, dict, object };

  // NOLINTBEGIN(google-explicit-constructor): a Value stands for any of these.
  Value();
  Value(Undefined undefined);
  Value(std::nullptr_t);
  template <std::same_as<bool> Bool>
  Value(Bool flag) : data_(std::in_place_type<bool>, flag) {}
  Value(Integer integer);
  Value(int64_t integer) : Value(Integer{integer}) {}
  Value(size_t integer) : Value(Integer{integer}) {}
  Value(double real);
  Value(Text text);
  Value(Markup markup);
  Value(List list, Sequence sequence = Sequence::list);
  Value(Dict dict);
  Value(std::shared_ptr<Object> object);
  // NOLINTEND(google-explicit-constructor)
  Value(const Value&);
  Value(Value&&) noexcept;
  Value& operator=(const Value&);
  Value& operator=(Value&&) noexcept;
  ~Value();

  Kind kind() const;
  bool is(Kind wanted) const { return kind() == wanted; }
  bool is(Sequence wanted) const;
  bool is_whole() const { return is(Kind::integer) || is(Kind::boolean); }
  bool is_number() const { return is_whole() || is(Kind::real); }
  bool is_markup() const { return std::holds_alternative<Markup>(data_); }
  bool is_tuple() const { return is(Sequence::tuple) || is(Sequence::group); }
  bool is_indexed() const { return is(Sequence::list) || is_tuple() || is(Sequence::range); }
  std::string_view type_name() const;  // Python's
  bool truthy() const;

  // Each throws an Error if the value is of another kind.
  const Undefined& undefined() const;
  Integer integer() const;
  int64_t index() const;  // an integer, clamped so that sums of a few cannot overflow
  double real() const;    // any number
  const Text& text() const;
  const List& list() const;
  const Dict& dict() const;
  Object& object() const;

  // Throws an Error that says what is undefined, if this is.
  void require_defined() const;
  // Throws an Error that says that this is not what was `expected`.
  [[noreturn]] void refuse(std::string_view expected) const;

 private:
  template <class T>
  const T& get(std::string_view expected) const;

  std::variant<Undefined, std::nullptr_t, bool, Integer, double, Text, Markup,
               std::shared_ptr<const List>, std::shared_ptr<const Dict>, std::shared_ptr<Object>>
      data_;
};

using Kind = Value::Kind;

// Lists and dicts are filled, then frozen in a Value. Each knows its depth and refuses to pass
// kMaxValueDepth, so any code may recurse over them, their destructors too.
class List {
 public:
  List() = default;
  static List of(std::initializer_list<Value> items);

  void push(Value item);
  void extend(const List& other);
  void reverse();

  size_t size() const { return items_.size(); }
  bool empty() const { return items_.empty(); }
  const Value& operator[](size_t index) const { return items_[index]; }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

  Sequence sequence() const { return sequence_; }
  int depth() const { return depth_; }
  // For a generator, which gives each item once: uses up at most `count` items and returns them.
  List consume(size_t count) const;

 private:
  friend class Value;

  Charge charge_;
  std::vector<Value> items_;
  mutable size_t consumed_ = 0;
  int depth_ = 1;
  Sequence sequence_ = Sequence::list;
};

// Keeps the order in which keys were first set.
class Dict {
 public:
  struct Entry {
    Value key;
    Value value;
  };

  void set(Value key, Value value);
  void set(std::string_view key, Value value) { set(Text(key), std::move(value)); }
  const Value* find(const Value& key) const;
  const Value* find(std::string_view key) const { return find(Text(key)); }

  size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  int depth() const { return depth_; }

 private:
  friend class Value;

  size_t position(const Value& key) const;

  Charge charge_;
  std::vector<Entry> entries_;
  std::unordered_multimap<size_t, size_t> positions_;  // by hash; empty while there are few
  int depth_ = 1;
};

}  // namespace synod::jinja
