#include "cli/chat_history.h"

#include "base/error.h"

namespace synod {
namespace {

// Templates put their own line ends around reasoning.
std::string_view without_outer_line_ends(std::string_view text) {
  while (text.starts_with('\n')) text.remove_prefix(1);
  while (text.ends_with('\n')) text.remove_suffix(1);
  return text;
}

// What the template itself wrote after the last message.
std::string_view generation_prompt(const Prompt& prompt) {
  return std::string_view(prompt.text)
      .substr(prompt.spans.empty() ? 0 : prompt.spans.back().range.end);
}

}  // namespace

ChatHistory::ChatHistory(ChatTemplate chat_template, const Tokenizer& tokenizer, Conversation start)
    : template_(std::move(chat_template)),
      tokenizer_(tokenizer),
      conversation_(std::move(start)),
      first_turn_(conversation_.messages.size()) {}

ChatHistory::Turn ChatHistory::ask(std::string question) const {
  Conversation next = conversation_;
  next.messages.push_back({.role = "user", .content = question});
  const Prompt prompt = template_.render(next);

  Turn turn{.question = std::move(question),
            .text = prompt.text,
            .prompt = tokenizer_.encode(prompt.text, prompt.literal)};
  if (turn.prompt.empty()) throw Error("The chat template gives an empty prompt.");
  const std::string_view ending = generation_prompt(prompt);
  if (without_outer_line_ends(ending).ends_with(kReasoningStart)) {
    turn.opening = ending.substr(ending.rfind(kReasoningStart));
  }
  turn.thinking = template_.text().find(kReasoningStart) != std::string::npos &&
                  !without_outer_line_ends(ending).ends_with(kReasoningEnd);
  return turn;
}

void ChatHistory::record(const Turn& turn, std::string_view reply) {
  Message answer{.role = "assistant"};
  const bool opens_itself = turn.thinking && reply.starts_with(kReasoningStart);
  if (opens_itself) reply.remove_prefix(kReasoningStart.size());
  if (opens_itself || !turn.opening.empty()) {
    const size_t end = reply.find(kReasoningEnd);  // none if the reply was cut short
    answer.reasoning = without_outer_line_ends(reply.substr(0, end));
    reply = end == std::string_view::npos ? "" : reply.substr(end + kReasoningEnd.size());
    while (reply.starts_with('\n')) reply.remove_prefix(1);
  }
  answer.content = std::string(reply);
  conversation_.messages.push_back({.role = "user", .content = turn.question});
  conversation_.messages.push_back(std::move(answer));
}

}  // namespace synod
