#include "engine/generator.h"

#include <algorithm>
#include <chrono>
#include <limits>

#include "base/error.h"
#include "engine/sampler.h"
#include "text/tokenizer.h"

namespace synod {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

SamplingSettings banning(SamplingSettings settings, std::span<const Token> tokens,
                         int64_t vocabulary) {
  for (const Token token : tokens) {
    if (token >= vocabulary) continue;  // a tokenizer may know ids that the model lacks
    settings.logit_bias.push_back({token, -std::numeric_limits<float>::infinity()});
  }
  return settings;
}

}  // namespace

Generator::Generator(Engine& engine, const Tokenizer& tokenizer)
    : engine_(engine), tokenizer_(tokenizer), sequence_(engine.open_sequence()) {}

Generator::~Generator() { engine_.close_sequence(sequence_); }

Logits Generator::append(std::span<const Token> tokens, int logit_rows) {
  const StepPart part{.sequence = sequence_, .tokens = tokens, .logit_rows = logit_rows};
  const Logits logits = engine_.step({&part, 1});
  engine_.commit(sequence_, std::ssize(tokens));
  cached_.insert(cached_.end(), tokens.begin(), tokens.end());
  return logits;
}

ReplySummary Generator::reply(std::span<const Token> prompt, const ReplySettings& settings,
                              const ReplyListener& listener) {
  const Plan& plan = engine_.plan();
  SYNOD_CHECK(!prompt.empty() && std::ssize(prompt) <= plan.context);
  const std::vector<Token>& stop = tokenizer_.special().stop;
  Sampler sampler(
      settings.ignore_eos ? banning(settings.sampling, stop, plan.vocabulary) : settings.sampling,
      tokenizer_, plan.vocabulary);
  for (const Token token : prompt) sampler.accept(token);

  // The last token is always read, for its logits.
  const auto differing = std::ranges::mismatch(cached_, prompt.first(prompt.size() - 1)).in1;
  cached_.erase(differing, cached_.end());
  engine_.truncate(sequence_, std::ssize(cached_));
  ReplySummary summary{.cached_tokens = std::ssize(cached_)};

  Logits logits;
  const auto prompt_start = Clock::now();
  while (cached_.size() < prompt.size()) {
    if (!listener.on_prompt(std::ssize(cached_))) return summary;
    const auto rest = prompt.subspan(cached_.size());
    const int64_t rows = std::min<int64_t>(std::ssize(rest), plan.step_rows);
    logits = append(rest.first(rows), rows == std::ssize(rest) ? 1 : 0);
    summary.prompt_tokens += rows;
    summary.prompt_seconds = seconds_since(prompt_start);
  }

  const auto stopped = [&](StopReason reason) {
    summary.reason = reason;
    return summary;
  };
  if (settings.max_tokens == 0) return stopped(StopReason::max_tokens);
  const auto decode_start = Clock::now();
  for (;;) {
    const Token token = sampler.sample(logits.row(0));
    if (std::ranges::find(stop, token) != stop.end()) return stopped(StopReason::end_of_reply);
    sampler.accept(token);
    ++summary.reply_tokens;
    if (!listener.on_token(token)) return stopped(StopReason::cancelled);
    if (summary.reply_tokens == settings.max_tokens) return stopped(StopReason::max_tokens);
    if (std::ssize(cached_) == plan.context) return stopped(StopReason::full_context);
    logits = append({&token, 1}, 1);
    ++summary.decode_steps;
    summary.decode_seconds = seconds_since(decode_start);
  }
}

}  // namespace synod
