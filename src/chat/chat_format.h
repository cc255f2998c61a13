// A chat template with its dialect: how a conversation goes in, and how the reply is read.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "chat/call_syntax.h"
#include "chat/chat_template.h"
#include "chat/conversation.h"
#include "chat/reply_parser.h"

namespace synod {

struct ChatOptions {
  // Unset, the conversation's variable `thinking` or `enable_thinking` decides, and failing that
  // the template. A model that never reasons ignores it.
  std::optional<bool> thinking;
  // If the last message is the assistant's and has no calls, the reply continues it. The parser
  // then gives only what is new.
  bool continue_final_message = false;
};

struct PreparedChat {
  Prompt prompt;
  // The reply starts inside its reasoning.
  bool reasoning_open = false;
  // It does not, but the model may start the reply with `syntax.reasoning_open`.
  bool reasoning_may_open = false;
  // The index of the reply's first call.
  int64_t earlier_calls = 0;
  // Without ChatFormat::supports_tools it has no `header`, and only the reasoning's tags, if any.
  CallSyntax syntax;
  // Makes a parser for one reply. It finds calls only if the conversation has tools, and it may
  // outlive this object.
  std::function<std::unique_ptr<ReplyParser>()> make_parser;
};

// Cheap to copy, and safe to share between threads.
class ChatFormat {
 public:
  // The dialect follows from the template's text. One that no other fits is "plain".
  explicit ChatFormat(const ChatTemplate& chat_template);

  std::string_view dialect() const;
  // If not, a conversation's tools still reach the template, but the reply is only ever text.
  bool supports_tools() const;
  bool supports_reasoning() const;
  const ChatTemplate& chat_template() const;

  // Takes a conversation as the client sent it, and fits it to the template: system messages in
  // any place, past reasoning, call ids, results without a call, broken arguments, and parts that
  // the model cannot use. Throws an Error if the template still refuses it.
  PreparedChat prepare(Conversation conversation, const ChatOptions& options = {}) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace synod
