// What Moonshot's tokenizer keeps in code, and neither tiktoken.model nor a GGUF file records.
#pragma once

#include <string_view>

#include "text/pipeline.h"

namespace synod::kimi {

// The ids after the ordinary ones.
inline constexpr int kSpecialTokens = 256;

// Sets the cuts, the pattern and the stop tokens. The added tokens must be there already.
void configure(TokenizerParts& parts);

// Whether tokenizer_config.json marks this token `special: false`: the markers of reasoning and of
// tool calls, which a reply's parser must see.
bool is_shown(std::string_view token);

}  // namespace synod::kimi
