// A request that fails, in terms that each API puts into its own shape.
#pragma once

#include <cstdint>
#include <exception>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/json.h"

namespace synod {

class ApiError : public Error {
 public:
  enum class Kind {
    invalid_request,     // 400
    context_overflow,    // 400, with token counts
    authentication,      // 401
    permission,          // 403
    not_found,           // 404
    method_not_allowed,  // 405
    timeout,             // 408
    too_large,           // 413
    rate_limit,          // 429: the queue is full
    internal,            // 500
    not_implemented,     // 501
    unavailable,         // 503: loading, stopping, or out of connections
  };

  ApiError(Kind error_kind, std::string_view message) : Error("{}", message), kind(error_kind) {}

  // Its message is "field: problem".
  static ApiError invalid(std::string_view field, std::string_view problem);
  static ApiError overflow(int64_t prompt_tokens, int64_t context);
  // An ApiError stays as it is. Any other Error is the client's, and names a field if its message
  // starts with one. Everything else is internal.
  static ApiError from(const std::exception& error);

  int status() const;

  Kind kind;
  std::string field;  // such as "messages[2].content"; may be empty
  int64_t prompt_tokens = 0;
  int64_t context = 0;
};

// {"error": {"message", "type", "param", "code"}}. Paths of no API get it too.
Json openai_error(const ApiError& error);
// The same with llama-server's types, and the status as its code.
Json llama_error(const ApiError& error);

}  // namespace synod
