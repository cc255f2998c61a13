// Filters, tests, methods and global functions. Each kind is a table of these.
#pragma once

#include <span>
#include <string_view>

#include "jinja/object.h"

namespace synod::jinja {

struct Builtin {
  std::string_view name;
  // Names between spaces, with "?" after an optional one. `run` then finds each at its position,
  // however it was passed. "*" hands over any arguments as they came.
  std::string_view parameters;
  // `self` is what is filtered or tested, or whose method this is.
  Value (*run)(const Value& self, const Arguments& args);

  Value operator()(const Value& self, const Arguments& arguments) const;
};

// Each gives null if there is none of that name.
const Builtin* find_in(std::span<const Builtin> table, std::string_view name);
const Builtin* find_filter(std::string_view name);
const Builtin* find_test(std::string_view name);
const Builtin* find_global(std::string_view name);
const Builtin* find_method(const Value& self, std::string_view name);

// Each throws an Error if there is none of that name.
const Builtin& filter_named(std::string_view name);
const Builtin& test_named(std::string_view name);

// A value that runs `builtin` on `self` when it is called.
Value bind_builtin(const Builtin& builtin, Value self);

std::span<const Builtin> text_filters();
std::span<const Builtin> sequence_filters();
std::span<const Builtin> value_filters();
std::span<const Builtin> tests();
std::span<const Builtin> globals();
std::span<const Builtin> string_methods();
std::span<const Builtin> list_methods();
std::span<const Builtin> dict_methods();

}  // namespace synod::jinja
