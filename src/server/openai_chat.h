// OpenAI's chat completions.
#pragma once

#include "server/translation.h"

namespace synod {

TranslatedJob read_openai_chat_request(const Field& request);

}  // namespace synod
