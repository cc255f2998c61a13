// What a reply is made of. Every dialect's parser gives these, and every API reads them.
#pragma once

#include <string>
#include <vector>

namespace synod {

// A reply is its reasoning, then text and calls in any order. A call is one `call_start`, one or
// more `arguments` that join to a JSON object ("{}" for none), and `call_end`, with no other event
// between them. Only a reply's last call can lack its end: it was cut off or damaged, what it has
// of its arguments is not a whole JSON object, and it must not be run.
struct ReplyEvent {
  enum class Kind { reasoning, text, call_start, arguments, call_end };

  Kind kind = Kind::text;
  // Valid UTF-8. For `call_start` the tool's whole name, for `call_end` nothing, and for the others
  // the next piece, never empty.
  std::string text;

  bool operator==(const ReplyEvent&) const = default;
};

using ReplyEvents = std::vector<ReplyEvent>;

}  // namespace synod
