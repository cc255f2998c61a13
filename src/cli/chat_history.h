#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "chat/chat_format.h"

namespace synod {

// The turns of a chat at the command line, and the prompts that they make.
class ChatHistory {
 public:
  // `start` holds the system message and the template's variables. The tokenizer must outlive it.
  ChatHistory(const ChatTemplate& chat_template, const Tokenizer& tokenizer, Conversation start);

  struct Turn {
    std::string question;
    std::string text;  // of the prompt
    std::vector<Token> prompt;
    std::string opening;    // the tag, if the prompt leaves the model inside its reasoning
    bool thinking = false;  // whether the reply may begin with reasoning
    std::function<std::unique_ptr<ReplyParser>()> make_parser;
  };

  // The next turn, which is not part of the history until it is recorded.
  Turn ask(std::string question) const;
  void record(const Turn& turn, std::string_view reply);
  void clear() { conversation_.messages.resize(first_turn_); }

 private:
  ChatFormat format_;
  const Tokenizer& tokenizer_;
  Conversation conversation_;
  size_t first_turn_;
};

}  // namespace synod
