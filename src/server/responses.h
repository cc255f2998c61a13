// OpenAI's Responses API.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/translation.h"

namespace synod {

// The model knows every tool as a function with one flat name.
struct ResponsesTool {
  std::string flat_name;
  std::string name;
  std::string space;    // its namespace, if it has one
  bool custom = false;  // takes free text, which the model gives as the argument kCustomInput
};

inline constexpr const char* kCustomInput = "input";

// What `encrypted_content` starts with. The reasoning follows as it is: the field is only there for
// clients that send nothing else back.
inline constexpr std::string_view kCarriedReasoning = "synod-plain:";

struct ResponsesRequest {
  TranslatedJob job;
  std::vector<ResponsesTool> tools;
  bool summarize = false;        // reasoning is also sent as its own summary
  bool carry_reasoning = false;  // and as `encrypted_content`
};

ResponsesRequest read_responses_request(const Field& request);

}  // namespace synod
