#include "text/folder_settings.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/log.h"

namespace synod {
namespace {

// Far above any model's, and low enough that a damaged id cannot exhaust memory.
constexpr int64_t kMaxVocabulary = 1 << 22;

// The token that `key` spells out, as a string or as an object with `content`.
std::optional<Token> named_token(const Settings& settings, const std::string& key,
                                 TokenizerParts& parts) {
  if (!settings.has(key)) return std::nullopt;
  const std::string text = settings.text(settings.has(key + ".content") ? key + ".content" : key);
  if (text.empty()) return std::nullopt;
  if (const AddedToken* token = parts.find_added(text)) return token->id;
  const auto ordinary = std::ranges::find(parts.bytes, text);
  if (ordinary == parts.bytes.end()) {
    log::warning("{}: ignoring {} '{}', which the vocabulary lacks.", settings.origin(), key, text);
    return std::nullopt;
  }
  // Being named makes it special, in transformers too.
  const auto id = static_cast<Token>(ordinary - parts.bytes.begin());
  parts.add({.id = id, .text = text, .control = true});
  return id;
}

// The ids under `key` that the vocabulary has.
std::vector<Token> listed_tokens(const Settings& settings, std::string_view key,
                                 const TokenizerParts& parts) {
  std::vector<Token> tokens;
  if (!settings.has(key)) return tokens;
  for (const int64_t id : settings.integers(key)) {
    if (id >= 0 && id < std::ssize(parts.bytes)) tokens.push_back(static_cast<Token>(id));
  }
  return tokens;
}

}  // namespace

Token checked_id(int64_t id) {
  if (id < 0 || id >= kMaxVocabulary) {
    throw Error("the token id {} is not between 0 and {}.", id, kMaxVocabulary - 1);
  }
  return static_cast<Token>(id);
}

AddedToken read_added_token(const Settings& entry, int64_t id) {
  const bool special = flag_or(entry, "special", false);
  return {.id = checked_id(id),
          .text = entry.text("content"),
          .control = special,
          .normalized = flag_or(entry, "normalized", !special),
          .single_word = flag_or(entry, "single_word", false),
          .lstrip = flag_or(entry, "lstrip", false),
          .rstrip = flag_or(entry, "rstrip", false)};
}

std::vector<AddedToken> FolderSettings::added_tokens() const {
  std::vector<AddedToken> tokens;
  const Settings entries = tokenizer.section("added_tokens_decoder");
  for (const std::string& key : tokenizer.members("added_tokens_decoder")) {
    int64_t id = -1;
    std::from_chars(key.data(), key.data() + key.size(), id);
    if (id < 0 || id >= kMaxVocabulary || std::to_string(id) != key) {
      throw ModelError("{}: '{}' in added_tokens_decoder is not a token id.", tokenizer.origin(),
                       key);
    }
    tokens.push_back(read_added_token(entries.section(key), id));
  }
  return tokens;
}

void FolderSettings::find_special_tokens(TokenizerParts& parts) const {
  SpecialTokens& special = parts.special;
  for (const Settings* names : {&tokenizer, &special_tokens}) {
    if (!special.bos) special.bos = named_token(*names, "bos_token", parts);
    if (const std::optional<Token> eos = named_token(*names, "eos_token", parts)) {
      if (!special.eos) special.eos = eos;
      parts.stop_on(*eos);
    }
  }

  // Saving a config again can fill in its class's default ids, which are ordinary text in the
  // vocabulary at hand (MiniMax's gains 1 and 2). Such an id counts only if there is no other.
  std::vector<Token> doubtful;
  for (const Settings& ids : {generation, model, model.section("text_config")}) {
    const bool deliberate =
        ids.origin() == generation.origin() && !flag_or(generation, "_from_model_config", false);
    for (const Token id : listed_tokens(ids, "eos_token_id", parts)) {
      if (deliberate || parts.find_added(id)) {
        parts.stop_on(id);
      } else {
        doubtful.push_back(id);
      }
    }
    for (const Token id : listed_tokens(ids, "bos_token_id", parts)) {
      if (!special.bos && parts.find_added(id)) special.bos = id;
    }
  }
  if (special.stop.empty()) {
    for (const Token id : doubtful) parts.stop_on(id);
  }
  if (!special.eos && !special.stop.empty()) special.eos = special.stop.front();
}

}  // namespace synod
