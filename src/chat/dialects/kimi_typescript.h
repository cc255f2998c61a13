// The form in which Kimi-K2.5 and later were trained to read their tools.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "chat/conversation.h"

namespace synod {

// Byte for byte what the vendor's tokenizer gives the template as `tools_ts_str`. The tools' keys
// are sorted already. None if there is no function, or if a schema has a form that the vendor's
// code gives up on: the template then prints all tools as JSON.
std::optional<std::string> typescript_declaration(const std::vector<SharedJson>& tools);

}  // namespace synod
