// What the small JSON files beside a vocabulary say about its tokens.
#pragma once

#include <cstdint>
#include <vector>

#include "formats/settings.h"
#include "text/pipeline.h"

namespace synod {

// A file that is absent has no keys.
struct FolderSettings {
  Settings tokenizer;       // tokenizer_config.json
  Settings special_tokens;  // special_tokens_map.json
  Settings generation;      // generation_config.json
  Settings model;           // config.json

  // The tokens of `added_tokens_decoder`.
  std::vector<AddedToken> added_tokens() const;
  // Completes `parts.special`, once the vocabulary is there.
  void find_special_tokens(TokenizerParts& parts) const;
};

// An entry of `added_tokens` or `added_tokens_decoder`.
AddedToken read_added_token(const Settings& entry, int64_t id);

// Throws an Error for an id that no vocabulary could have.
Token checked_id(int64_t id);

inline bool flag_or(const Settings& settings, std::string_view key, bool absent) {
  return settings.has(key) ? settings.flag(key) : absent;
}

}  // namespace synod
