// What llama-server's routes share.
#pragma once

#include <optional>

#include "server/job.h"
#include "server/router.h"

namespace synod {

inline constexpr ErrorShape kLlamaErrors = {.body = llama_error};

// Under llama-server's names.
Json settings_json(const SamplingSettings& sampling, std::optional<int64_t> max_tokens,
                   bool ignore_eos);

}  // namespace synod
