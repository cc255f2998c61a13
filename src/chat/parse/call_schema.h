// What a tool's JSON Schema says of the parameters of one call, as they come.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "chat/conversation.h"

namespace synod {

// It reads the schema with the grammar's own code, so the two agree. An invalid schema allows
// everything.
class CallSchema {
 public:
  // `tool` is as in a Conversation, or null for one that was not declared.
  explicit CallSchema(SharedJson tool);
  ~CallSchema();

  bool declares(const std::string& name) const;

  // The functions below are about the parameter that was last started.
  void start(const std::string& name);
  // Whether it may have the type of the JSON value that starts with this byte.
  bool allows_type_of(char first) const;
  bool accepts(std::string_view json);
  // Where the whole schema is a union, a value such as "kind": "circle" tells which case the later
  // parameters belong to.
  void end_with_json(std::string_view json);
  void end_with_string(std::string_view text);

 private:
  struct Cases;

  void end_with(const Json& value);

  SharedJson tool_;
  std::unique_ptr<Cases> cases_;  // null if the schema allows everything
  unsigned types_ = 0;
};

}  // namespace synod
