// A JSON Schema, of any draft from 4 to 2020-12.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "engine/grammar/automaton.h"

namespace synod::grammar {

// A number is an integer or a fraction, never both.
enum Types : unsigned {
  kNull = 1,
  kBoolean = 2,
  kInteger = 4,
  kFraction = 8,
  kString = 16,
  kArray = 32,
  kObject = 64,
  kAnyType = 127,
};

// Subschemas that must all hold.
using Conjunction = std::vector<const Json*>;

// Null if the keyword is absent. Many clients write null for that.
const Json* keyword(const Json& schema, const char* name);

// What its `type` allows.
unsigned types_of(const Json& schema);

class Schema {
 public:
  // `root` must outlive it. Throws an Error that starts with `place` and the path from there, if a
  // keyword has a value that no draft allows or a reference leads nowhere.
  Schema(const Json& root, const std::string& place);

  const Json& root() const { return root_; }
  const std::string& place(const Json& subschema) const { return places_.at(&subschema); }
  // Null without a `$ref`, or for one to another document.
  const Json* target(const Json& subschema) const;
  // Null for one that no automaton can follow.
  const Automaton* pattern(const std::string& text);

  // Adds what `subschema` demands of one item or member.
  static void add_item(const Json& subschema, size_t index, Conjunction& out);
  void add_member(const Json& subschema, const std::string& name, Conjunction& out);
  // How many leading items have schemas of their own.
  static size_t tuple_size(const Json& subschema);

 private:
  void check(const Json& node, const std::string& place);
  void check_keyword(const std::string& name, const Json& value, const std::string& place);
  void resolve(const Json& node);

  const Json& root_;
  std::map<const Json*, std::string> places_;
  std::map<const Json*, const Json*> targets_;
  std::map<std::string, const Json*> names_;  // by $id, or # and the $anchor
  std::vector<const Json*> unresolved_;
  std::map<std::string, std::optional<Automaton>> patterns_;
};

}  // namespace synod::grammar
