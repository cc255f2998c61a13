// The few things that this module does with JSON values. They are gathered here because the JSON
// library is slow to compile.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "chat/dialect.h"

namespace synod {

SharedJson shared_json(std::string_view text);  // parses it
SharedJson json_string(std::string_view text);
SharedJson json_member(std::string_view key, std::string_view text);  // {key: text}

std::optional<bool> as_flag(const SharedJson& value);
bool is_object(const SharedJson& value);
// A string itself, nothing for null, and the JSON of any other value.
std::string as_text(const SharedJson& value);

// The text in which the client sent a call's arguments, if it did and they are still the same.
std::optional<std::string> sent_arguments(const ToolCall& call);

// Of a function in OpenAI's shape.
std::optional<std::string> function_name(const SharedJson& tool);

// Turns thinking on or off, unless a variable that the conversation already has does.
void default_thinking(Conversation& conversation, bool thinking);

// The functions among `tools`. Of two with one name, the first counts.
ToolsByName tools_by_name(const std::vector<SharedJson>& tools);

}  // namespace synod
