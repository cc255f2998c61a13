#include "cli/chat_history.h"

#include "base/error.h"
#include "engine/media_prompt.h"

namespace synod {

ChatHistory::ChatHistory(const ChatTemplate& chat_template, const Tokenizer& tokenizer,
                         const Plan& plan, Conversation start)
    : format_(chat_template),
      tokenizer_(tokenizer),
      plan_(plan),
      conversation_(std::move(start)),
      first_turn_(conversation_.messages.size()) {}

void ChatHistory::attach(media::Picture picture) {
  if (!attachments_) attachments_.emplace(format_, tokenizer_, plan_);
  attached_.push_back(attachments_->add(std::make_shared<media::Picture>(std::move(picture))));
}

void ChatHistory::clear() {
  conversation_.messages.resize(first_turn_);
  attached_.clear();
  attachments_.reset();
}

ChatHistory::Turn ChatHistory::ask(std::string question) const {
  std::vector<ContentPart> parts = attached_;
  parts.push_back({.text = std::move(question)});
  Conversation next = conversation_;
  next.messages.push_back({.role = "user", .content = parts});
  PreparedChat chat = format_.prepare(std::move(next));
  std::vector<std::shared_ptr<const media::Clip>> clips;
  if (attachments_) clips = attachments_->place_in(chat.prompt);
  const std::string& text = chat.prompt.text;

  Turn turn{.question = std::move(parts),
            .text = text,
            .prompt = tokenizer_.encode(text, chat.prompt.literal),
            .opening = chat.reasoning_open ? chat.syntax.reasoning_open : "",
            .thinking = chat.reasoning_open || chat.reasoning_may_open,
            .make_parser = chat.make_parser};
  if (turn.prompt.empty()) throw Error("The chat template gives an empty prompt.");
  turn.media = expand_media(turn.prompt, clips, plan_);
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
  attached_.clear();
  conversation_.messages.push_back({.role = "user", .content = turn.question});
  conversation_.messages.push_back(
      {.role = "assistant", .content = content, .reasoning = reasoning});
}

}  // namespace synod
