// Anthropic's Messages API.
#pragma once

#include "server/translation.h"

namespace synod {

TranslatedJob read_anthropic_request(const Field& request);

}  // namespace synod
