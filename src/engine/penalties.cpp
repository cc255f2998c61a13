#include "engine/penalties.h"

#include <algorithm>
#include <cmath>

#include "text/tokenizer.h"

namespace synod {
namespace {

// Rules a token out, yet leaves its logit finite, so that it still wins if all others are banned.
constexpr double kLargestPenalty = 1e30;

// matches[d] becomes the number of last tokens of `text` that also occur, in order, d tokens
// earlier. This is the Z-function of the reversed text, which takes linear time.
void match_endings(std::span<const Token> text, std::vector<int64_t>& matches) {
  const int64_t size = std::ssize(text);
  const auto back = text.rbegin();
  matches.assign(size, 0);
  int64_t furthest = 0;  // the distance whose match reaches furthest back
  for (int64_t distance = 1; distance < size; ++distance) {
    const int64_t covered = furthest + matches[furthest] - distance;
    int64_t length = covered > 0 ? std::min(covered, matches[distance - furthest]) : 0;
    while (distance + length < size && back[length] == back[distance + length]) ++length;
    matches[distance] = length;
    if (length > covered) furthest = distance;
  }
}

}  // namespace

bool Penalties::counts_tokens() const {
  return settings_.repeat_penalty != 1 || settings_.presence_penalty != 0 ||
         settings_.frequency_penalty != 0;
}

bool Penalties::holds_breaker(std::string_view text, size_t ending_after) const {
  return std::ranges::any_of(settings_.dry_breakers, [&](const std::string& breaker) {
    const size_t at = text.rfind(breaker);
    return !breaker.empty() && at != std::string_view::npos && at + breaker.size() > ending_after;
  });
}

void Penalties::accept(Token token) {
  history_.push_back(token);
  if (counts_tokens()) {
    ++counts_[token];
    const int64_t window = settings_.penalty_window;
    if (window != kWholeContext && std::ssize(history_) > window) {
      const Token oldest = history_.rbegin()[window];
      if (--counts_[oldest] == 0) counts_.erase(oldest);
    }
  }
  if (settings_.dry_multiplier != 0) {
    const size_t before = tail_.size();
    tail_ += tokenizer_.bytes(token);
    unbroken_ = holds_breaker(tail_, before) ? 0 : unbroken_ + 1;
    size_t longest = 0;
    for (const std::string& breaker : settings_.dry_breakers) {
      longest = std::max(longest, breaker.size());
    }
    if (tail_.size() > longest) tail_.erase(0, tail_.size() - longest);
  }
}

void Penalties::apply(std::span<float> logits) {
  for (const auto& [token, count] : counts_) {
    float& logit = logits[token];
    logit = logit > 0 ? logit / settings_.repeat_penalty : logit * settings_.repeat_penalty;
    logit -= settings_.presence_penalty + settings_.frequency_penalty * static_cast<float>(count);
  }
  if (settings_.dry_multiplier != 0) apply_dry(logits);
}

void Penalties::apply_dry(std::span<float> logits) {
  const int64_t allowed = settings_.dry_allowed_length;
  if (unbroken_ < allowed) return;
  std::span<const Token> text = history_;
  if (settings_.dry_window != kWholeContext && settings_.dry_window < std::ssize(text)) {
    text = text.last(settings_.dry_window);
  }
  match_endings(text, matches_);

  // For each token, the longest repetition that it would extend.
  std::unordered_map<Token, int64_t> longest;
  for (int64_t distance = 1; distance < std::ssize(text); ++distance) {
    const int64_t length = std::min(matches_[distance], unbroken_);
    if (length < allowed) continue;
    int64_t& best = longest[text[text.size() - distance]];
    best = std::max(best, length);
  }
  for (const auto& [token, length] : longest) {
    if (holds_breaker(tokenizer_.bytes(token), 0)) continue;
    const double penalty =
        settings_.dry_multiplier *
        std::pow(double{settings_.dry_base}, static_cast<double>(length - allowed));
    logits[token] -= static_cast<float>(std::min(penalty, kLargestPenalty));
  }
}

}  // namespace synod
