#include "cli/reply.h"

#include <unistd.h>

#include <cstdio>

#include "base/log.h"
#include "cli/chat_history.h"
#include "cli/interrupt.h"
#include "cli/output.h"
#include "text/stream_decoder.h"

namespace synod {
namespace {

// A line on a terminal's standard error that is written over, and erased in the end.
class StatusLine {
 public:
  ~StatusLine() { erase(); }

  void show(const std::string& text) {
    if (!is_terminal(STDERR_FILENO)) return;
    std::fputs(fmt::format("\r\x1b[K{}", text).c_str(), stderr);
    shown_ = true;
  }

  void erase() {
    if (shown_) std::fputs("\r\x1b[K", stderr);
    shown_ = false;
  }

 private:
  bool shown_ = false;
};

// Some vocabularies class the tags around reasoning as markers, yet the reader needs them.
bool is_shown(const Tokenizer& tokenizer, Token token) {
  const std::string_view text = tokenizer.bytes(token);
  return !tokenizer.is_control(token) || text == kReasoningStart || text == kReasoningEnd;
}

std::string speed(int64_t tokens, double seconds) {
  return seconds > 0 ? fmt::format(", {:.1f} a second", static_cast<double>(tokens) / seconds) : "";
}

void report(const ReplySummary& summary, const Plan& plan) {
  if (summary.reason == StopReason::full_context) {
    log::warning("The reply stops here: the context of {} tokens is full. -c sets its size.",
                 plan.context);
  }
  log::info("[{}prompt: {} tokens{}{}; reply: {} tokens{}]",
            summary.reason == StopReason::cancelled ? "stopped; " : "", summary.prompt_tokens,
            summary.cached_tokens > 0 ? fmt::format(" after {} cached", summary.cached_tokens) : "",
            speed(summary.prompt_tokens, summary.prompt_seconds), summary.reply_tokens,
            speed(summary.decode_steps, summary.decode_seconds));
}

}  // namespace

std::string ReplyPrinter::reply(std::span<const Token> prompt, const ReplySettings& settings,
                                std::string_view opening) {
  StreamDecoder decoder(tokenizer_, {.hide_control = false, .continues_text = raw_});
  StatusLine status;
  std::string text;
  const auto show = [&](const std::string& piece) {
    status.erase();
    if (text.empty() && !piece.empty() && is_terminal(STDOUT_FILENO)) print(opening);
    print(piece);
    text += piece;
  };
  const auto on_prompt = [&](int64_t done) {
    status.show(fmt::format("Reading the prompt: {} of {} tokens", done, prompt.size()));
    return !interrupted();
  };
  const auto on_token = [&](Token token) {
    if (is_shown(tokenizer_, token)) show(decoder.push(token));
    return !interrupted();
  };

  const ReplySummary summary = generator_.reply(prompt, settings, {on_prompt, on_token});
  show(decoder.finish());
  if (!text.ends_with('\n')) print("\n");
  report(summary, plan_);
  return text;
}

}  // namespace synod
