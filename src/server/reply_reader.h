// A reply's tokens to the events that APIs read.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "chat/chat_format.h"
#include "engine/reply.h"
#include "server/generation.h"
#include "server/stop_strings.h"
#include "text/stream_decoder.h"

namespace synod {

class ReplyReader {
 public:
  struct Options {
    std::vector<std::string> stop;
    bool logprobs = false;
    bool continues_text = false;
    bool reasoning_as_text = false;
  };

  // `chat` is null for a raw completion. The tokenizer must outlive it.
  ReplyReader(const Tokenizer& tokenizer, const PreparedChat* chat, Options options);

  // No token may follow a stop string.
  void push(const ReplyToken& token);
  // `truncated` says that a limit ended the reply.
  Finish finish(bool truncated);
  std::optional<GenerationEvent> pop();

  const std::optional<std::string>& stop_string() const { return stops_.match(); }
  int64_t reasoning_tokens() const { return reasoning_tokens_; }

 private:
  using Kind = GenerationEvent::Kind;

  void add_logprobs(const ReplyToken& token);
  void follow_reasoning(const std::string& piece);
  void read(const std::string& piece);
  void add(const ReplyEvents& events);
  void show_reasoning(bool shown);
  void emit(Kind kind, std::string text);

  const Tokenizer& tokenizer_;
  Options options_;
  StreamDecoder decoder_;
  StopStrings stops_;
  std::unique_ptr<ReplyParser> parser_;  // may be null
  CallSyntax syntax_;
  std::string markers_;  // all of the syntax
  std::deque<GenerationEvent> events_;

  enum class Reasoning { may_open, open, over } reasoning_ = Reasoning::over;
  std::string tail_;  // enough of the latest text to find a tag in
  int64_t reasoning_tokens_ = 0;
  bool showing_reasoning_ = false;
  bool made_calls_ = false;
  bool in_call_ = false;
};

}  // namespace synod
