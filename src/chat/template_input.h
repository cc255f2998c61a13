// A conversation as the variables that transformers gives a template, and the way back from the
// origins of the template's output.
#pragma once

#include <map>
#include <string>

#include "chat/chat_template.h"
#include "jinja/value.h"

namespace synod {

// What a template sees of a message that has no content.
enum class NoContent { omitted, empty_string };

jinja::Dict template_variables(const Conversation& conversation,
                               const std::map<std::string, std::string>& special_tokens,
                               NoContent no_content);

// From what a template made of `template_variables`.
Prompt to_prompt(const jinja::Text& rendered);

}  // namespace synod
