// Every other template: text, with reasoning if the template has think tags, and no calls.
#include "chat/dialect.h"

namespace synod {

Dialect plain_dialect() {
  return {.name = "plain",
          .fits = [](std::string_view) { return true; },
          .syntax = {.reasoning_open = "<think>", .reasoning_close = "</think>"}};
}

}  // namespace synod
