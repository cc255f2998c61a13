#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "engine/engine.h"
#include "engine/sampling_settings.h"

namespace synod {

class Tokenizer;

struct ReplySettings {
  SamplingSettings sampling;
  std::optional<int64_t> max_tokens;
  bool ignore_eos = false;  // bans the tokens that end a reply
};

// Each returns whether to go on.
struct ReplyListener {
  // Before each step of the prompt, with how many of its tokens the cache holds.
  std::function<bool(int64_t done)> on_prompt;
  // For each token of the reply but the one that ends it.
  std::function<bool(Token token)> on_token;
};

enum class StopReason { end_of_reply, max_tokens, full_context, cancelled };

struct ReplySummary {
  StopReason reason = StopReason::cancelled;
  int64_t cached_tokens = 0;  // of the prompt: those that were not read again
  int64_t prompt_tokens = 0;  // those that were read
  int64_t reply_tokens = 0;
  int64_t decode_steps = 0;  // the first token of a reply needs none
  double prompt_seconds = 0;
  double decode_seconds = 0;
};

// Writes replies one at a time, on one sequence of an engine. What a prompt shares with the last
// prompt and reply, even a cancelled one, is not read again.
class Generator {
 public:
  // Both must outlive it.
  Generator(Engine& engine, const Tokenizer& tokenizer);
  ~Generator();
  Generator(const Generator&) = delete;
  Generator& operator=(const Generator&) = delete;

  // The prompt must have at least one token, and fit in the context.
  ReplySummary reply(std::span<const Token> prompt, const ReplySettings& settings,
                     const ReplyListener& listener);

 private:
  Logits append(std::span<const Token> tokens, int logit_rows);

  Engine& engine_;
  const Tokenizer& tokenizer_;
  SequenceId sequence_;
  std::vector<Token> cached_;  // the sequence's committed tokens
};

}  // namespace synod
