#include "cli/chat_history.h"

#include "base/error.h"

namespace synod {

ChatHistory::ChatHistory(const ChatTemplate& chat_template, const Tokenizer& tokenizer,
                         Conversation start)
    : format_(chat_template),
      tokenizer_(tokenizer),
      conversation_(std::move(start)),
      first_turn_(conversation_.messages.size()) {}

ChatHistory::Turn ChatHistory::ask(std::string question) const {
  Conversation next = conversation_;
  next.messages.push_back({.role = "user", .content = question});
  const PreparedChat chat = format_.prepare(std::move(next));
  const std::string& text = chat.prompt.text;

  Turn turn{.question = std::move(question),
            .text = text,
            .prompt = tokenizer_.encode(text, chat.prompt.literal),
            .opening = chat.reasoning_open ? chat.syntax.reasoning_open : "",
            .thinking = chat.reasoning_open || chat.reasoning_may_open,
            .make_parser = chat.make_parser};
  if (turn.prompt.empty()) throw Error("The chat template gives an empty prompt.");
  return turn;
}

void ChatHistory::record(const Turn& turn, std::string_view reply) {
  const std::unique_ptr<ReplyParser> parser = turn.make_parser();
  std::optional<std::string> reasoning;
  std::string content;
  for (const ReplyEvents& events : {parser->feed(reply), parser->finish(false)}) {
    for (const ReplyEvent& event : events) {
      const bool reasons = event.kind == ReplyEvent::Kind::reasoning;
      if (reasons && !reasoning) reasoning.emplace();
      (reasons ? *reasoning : content) += event.text;
    }
  }
  conversation_.messages.push_back({.role = "user", .content = turn.question});
  conversation_.messages.push_back(
      {.role = "assistant", .content = content, .reasoning = reasoning});
}

}  // namespace synod
