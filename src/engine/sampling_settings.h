// How to choose each token of a reply. docs/sampling.md gives the formulas and their order.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/token.h"

namespace synod {

class Checkpoint;

struct LogitBias {
  Token token = 0;
  float bias = 0;  // minus infinity bans the token
};

// The windows of the penalties count back from the last token, through the prompt too.
inline constexpr int64_t kWholeContext = -1;

// As constructed, it draws from the model's own distribution.
struct SamplingSettings {
  float temperature = 1;  // zero: the likeliest token
  int64_t top_k = 0;      // zero or less: no limit
  float top_p = 1;
  float min_p = 0;

  int64_t penalty_window = 64;
  float repeat_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;

  float dry_multiplier = 0;
  float dry_base = 1.75F;
  int64_t dry_allowed_length = 2;
  int64_t dry_window = kWholeContext;
  std::vector<std::string> dry_breakers = {"\n", ":", "\"", "*"};

  std::vector<LogitBias> logit_bias;
  std::optional<uint64_t> seed;  // none: a new one for each reply
};

// What the checkpoint's files ask for, and for the rest what its vendor recommends, which may
// depend on whether the model is `thinking`. Throws a ModelError for a value out of range.
SamplingSettings default_sampling(const Checkpoint& checkpoint, bool thinking);

// Throws an Error for a bias on a token that the model lacks.
void check_logit_bias(const SamplingSettings& settings, int64_t vocabulary);

}  // namespace synod
