#include "server/reply_reader.h"

#include <algorithm>

#include "chat/parse/reply_input.h"

namespace synod {
namespace {

constexpr float kLeastLogprob = -9999;  // JSON has no infinity

std::string join_markers(const CallSyntax& syntax) {
  std::string all = syntax.reasoning_open + syntax.reasoning_close + syntax.section_open +
                    syntax.call_open + syntax.call_close + syntax.separator + syntax.section_close;
  if (syntax.header) all += syntax.header("name", 0);
  if (const auto& tags = syntax.tagged)
    all += tags->before_name + tags->after_name + tags->after_value;
  return all;
}

}  // namespace

ReplyReader::ReplyReader(const Tokenizer& tokenizer, const PreparedChat* chat, Options options)
    : tokenizer_(tokenizer),
      options_(std::move(options)),
      decoder_(tokenizer, {.hide_control = false, .continues_text = options_.continues_text}),
      stops_(options_.stop) {
  if (chat == nullptr) return;
  parser_ = chat->make_parser();
  syntax_ = chat->syntax;
  markers_ = join_markers(syntax_);
  if (chat->reasoning_may_open) reasoning_ = Reasoning::may_open;
  if (chat->reasoning_open) reasoning_ = Reasoning::open;
}

void ReplyReader::push(const ReplyToken& token) {
  if (options_.logprobs) add_logprobs(token);
  // A control token is not shown, unless the parser or a stop string needs it.
  if (tokenizer_.is_control(token.token) && !in_call_) {
    const std::string_view spelling = tokenizer_.bytes(token.token);
    const auto has_it = [&](const std::string& text) { return text.find(spelling) != text.npos; };
    if (!has_it(markers_) && std::ranges::none_of(options_.stop, has_it)) {
      follow_reasoning("");
      return;
    }
  }
  const std::string piece = decoder_.push(token.token);
  follow_reasoning(piece);
  read(piece);
}

Finish ReplyReader::finish(bool truncated) {
  if (!stop_string()) read(decoder_.finish());
  if (parser_ && !stop_string()) add(parser_->finish(truncated));
  show_reasoning(false);
  emit(Kind::text, stops_.flush());
  if (stop_string()) return Finish::stop_string;
  if (truncated || in_call_) return Finish::length;
  return made_calls_ ? Finish::tool_calls : Finish::end_of_turn;
}

std::optional<GenerationEvent> ReplyReader::pop() {
  if (events_.empty()) return std::nullopt;
  GenerationEvent event = std::move(events_.front());
  events_.pop_front();
  return event;
}

void ReplyReader::add_logprobs(const ReplyToken& token) {
  const auto piece = [&](const ScoredToken& scored) {
    return ScoredPiece{scored.token, std::string(tokenizer_.bytes(scored.token)),
                       std::max(kLeastLogprob, scored.logprob)};
  };
  GenerationEvent event{.kind = Kind::logprobs, .logprobs = {piece(token)}};
  for (const ScoredToken& rival : token.likeliest) event.logprobs.likeliest.push_back(piece(rival));
  events_.push_back(std::move(event));
}

// The parser holds text back and drops the tags, so its events cannot count tokens.
void ReplyReader::follow_reasoning(const std::string& piece) {
  if (reasoning_ == Reasoning::over) return;
  const std::string_view tag =
      trimmed(reasoning_ == Reasoning::open ? syntax_.reasoning_close : syntax_.reasoning_open);
  tail_ += piece;
  const bool found = tail_.find(tag) != std::string::npos;
  tail_.erase(0, tail_.size() - std::min(tail_.size(), tag.size()));
  if (reasoning_ == Reasoning::open || found) ++reasoning_tokens_;
  if (found) reasoning_ = reasoning_ == Reasoning::open ? Reasoning::over : Reasoning::open;
}

void ReplyReader::read(const std::string& piece) {
  if (piece.empty()) return;
  add(parser_ ? parser_->feed(piece) : ReplyEvents{{ReplyEvent::Kind::text, piece}});
}

void ReplyReader::add(const ReplyEvents& events) {
  for (const auto& [kind, text] : events) {
    if (stop_string()) return;
    if (kind != ReplyEvent::Kind::reasoning) {
      reasoning_ = Reasoning::over;
      show_reasoning(false);
    }
    switch (kind) {
      case ReplyEvent::Kind::reasoning:
        show_reasoning(options_.reasoning_as_text);
        emit(showing_reasoning_ ? Kind::text : Kind::reasoning, text);
        break;
      case ReplyEvent::Kind::text:
        emit(Kind::text, stops_.feed(text));
        break;
      case ReplyEvent::Kind::call_start:
        emit(Kind::text, stops_.flush());
        events_.push_back({.kind = Kind::call_start, .text = text});
        made_calls_ = in_call_ = true;
        break;
      case ReplyEvent::Kind::arguments:
        emit(Kind::arguments, text);
        break;
      case ReplyEvent::Kind::call_end:
        events_.push_back({.kind = Kind::call_end});
        in_call_ = false;
        break;
    }
  }
}

void ReplyReader::show_reasoning(bool shown) {
  if (shown == showing_reasoning_) return;
  showing_reasoning_ = shown;
  emit(Kind::text, shown ? syntax_.reasoning_open : syntax_.reasoning_close);
}

void ReplyReader::emit(Kind kind, std::string text) {
  if (!text.empty()) events_.push_back({.kind = kind, .text = std::move(text)});
}

}  // namespace synod
