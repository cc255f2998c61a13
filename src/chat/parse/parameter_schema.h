// What a tool's JSON Schema says of one of its parameters.
#pragma once

#include <string_view>

#include "chat/conversation.h"

namespace synod {

// It follows `$ref` within the tool, `allOf`, `anyOf` and `oneOf`. A keyword that it cannot read
// allows everything, and the work on any schema is bounded.
class ParameterSchema {
 public:
  // `tool` is as in a Conversation, or null for one that was not declared.
  ParameterSchema(SharedJson tool, std::string_view name);

  bool declared() const { return declared_; }
  // Whether it allows the type of the JSON value that starts with this byte.
  bool allows_type_of(char first) const;
  bool accepts(std::string_view json) const;

 private:
  SharedJson root_;
  SharedJson schema_;
  unsigned types_ = 0;
  bool declared_ = false;
};

}  // namespace synod
