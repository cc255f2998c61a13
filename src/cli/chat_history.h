#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chat/attachments.h"
#include "engine/media_span.h"

namespace synod {

// The turns of a chat at the command line, and the prompts that they make.
class ChatHistory {
 public:
  // `start` holds the system message and the template's variables. The tokenizer and the plan must
  // outlive it.
  ChatHistory(const ChatTemplate& chat_template, const Tokenizer& tokenizer, const Plan& plan,
              Conversation start);

  struct Turn {
    Message::Content question;
    std::string text;  // of the prompt
    std::vector<Token> prompt;
    std::vector<MediaSpan> media;
    std::string opening;    // the tag, if the prompt leaves the model inside its reasoning
    bool thinking = false;  // whether the reply may begin with reasoning
    std::function<std::unique_ptr<ReplyParser>()> make_parser;
  };

  // It goes before the text of the next turn. Throws an Error if the template has no place for it.
  void attach(media::Picture picture);
  // Takes back all that was attached to the next turn. False if there was nothing.
  bool detach() { return !std::exchange(attached_, {}).empty(); }
  // The next turn, which is not part of the history until it is recorded.
  Turn ask(std::string question) const;
  void record(const Turn& turn, std::string_view reply);
  void clear();

 private:
  ChatFormat format_;
  const Tokenizer& tokenizer_;
  const Plan& plan_;
  std::optional<Attachments> attachments_;
  std::vector<ContentPart> attached_;  // to the next turn
  Conversation conversation_;
  size_t first_turn_;
};

}  // namespace synod
