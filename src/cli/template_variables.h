#pragma once

#include <string>
#include <utility>
#include <vector>

#include "chat/conversation.h"
#include "cli/options.h"

namespace synod {

using TemplateVariables = std::vector<std::pair<std::string, SharedJson>>;

// The members of --chat-template-kwargs. Throws as an option's `set` does.
TemplateVariables template_variables(const Options& options);

}  // namespace synod
