#include <algorithm>

#include "base/log.h"
#include "chat/history.h"
#include "chat/json_values.h"
#include "chat/parse/reply_input.h"

namespace synod {
namespace {

// The name goes into the log, so it is never the client's own text.
std::string_view kind_of(const ContentPart& part) {
  for (const std::string_view kind : {"image", "video", "audio", "document", "file"}) {
    if (contains(part.type, kind)) return kind;
  }
  return "attachment";
}

class TurnReader {
 public:
  TurnReader(const TemplateTraits& traits, std::string_view layout)
      : traits_(traits), layout_(layout) {}

  Turn read(Message original, size_t index) {
    Turn turn{std::move(original), index};
    Message& message = turn.message;
    if (message.role == "developer") message.role = "system";
    if (message.role == "function") message.role = "tool";
    flatten(turn);
    if (message.role != "assistant") {
      message.tool_calls.clear();
      message.content = std::string(turn.text());
      return turn;
    }
    turn.still_reasoning = turn.text().empty() && !message.reasoning.value_or("").empty();
    if (traits_.has_think_tags && traits_.reads_reasoning) split_reasoning(turn);
    for (ToolCall& call : message.tool_calls) call.arguments = arguments_of(call);
    return turn;
  }

  void warn() const {
    if (left_out_ == 0) return;
    log::warning("{}: the model cannot use this, so a note stands in its place{}.", first_left_out_,
                 left_out_ > 1 ? fmt::format(" (and {} more)", left_out_ - 1) : "");
  }

 private:
  void flatten(Turn& turn) {
    const auto* parts = std::get_if<std::vector<ContentPart>>(&turn.message.content);
    if (!parts) return;
    const std::string& separator =
        turn.message.role == "tool" ? traits_.between_result_parts : traits_.between_parts;
    std::string text;
    for (size_t i = 0; i < parts->size(); ++i) {
      const ContentPart& part = (*parts)[i];
      if (i > 0) text += part.text && (*parts)[i - 1].text ? separator : "\n";
      text += part.text ? *part.text : note_for(part, turn.source, i);
    }
    turn.message.content = std::move(text);
  }

  std::string note_for(const ContentPart& part, size_t message, size_t index) {
    if (left_out_++ == 0) {
      first_left_out_ = fmt::format("messages[{}].content[{}] ({})", message, index, kind_of(part));
    }
    return fmt::format("[{} left out: this model cannot read it]", kind_of(part));
  }

  // Some clients keep reasoning at the start of the content, without its opening tag if the prompt
  // had that. Templates read it from its own field, or cut the content at every closing tag.
  void split_reasoning(Turn& turn) const {
    std::optional<std::string>& reasoning = turn.message.reasoning;
    std::string_view text = turn.text();
    const bool opened = trimmed(text).starts_with(kThinkOpen);
    if (opened) text.remove_prefix(text.find(kThinkOpen) + kThinkOpen.size());
    const size_t close = text.find(kThinkClose);
    const bool closed = close != std::string_view::npos;
    if (!opened && !closed) return;

    if (!reasoning) reasoning = "";
    const std::string_view before = text.substr(0, close);
    const bool quoted = contains(before, kThinkOpen) ||
                        (!before.empty() && contains(" `'\"(", {&before.back(), 1}));
    if (!opened && (quoted || !reasoning->empty())) return;
    if (reasoning->empty()) reasoning = closed ? trimmed(before, layout_) : after_layout(before);
    turn.still_reasoning = !closed;
    turn.message.content =
        std::string(closed ? after_layout(text.substr(close + kThinkClose.size())) : "");
  }

  std::string_view after_layout(std::string_view text) const {
    return text.substr(std::min(text.find_first_not_of(layout_), text.size()));
  }

  SharedJson arguments_of(const ToolCall& call) const {
    if (is_object(call.arguments)) {
      // As the model spelled them, they match the tokens in the cache.
      const auto sent = traits_.keeps_argument_spelling ? sent_arguments(call) : std::nullopt;
      return sent ? json_string(trimmed(*sent)) : call.arguments;
    }
    const std::string text = as_text(call.arguments);
    if (trimmed(text).empty()) return shared_json("{}");
    return traits_.takes_text_arguments ? json_string(text) : json_member("invalid_json", text);
  }

  const TemplateTraits& traits_;
  std::string_view layout_;
  size_t left_out_ = 0;
  std::string first_left_out_;
};

}  // namespace

std::string_view Turn::text() const {
  const auto* text = std::get_if<std::string>(&message.content);
  return text ? *text : std::string_view();
}

std::vector<Turn> read_turns(std::vector<Message> messages, const TemplateTraits& traits,
                             const Dialect& dialect) {
  TurnReader reader(traits, dialect.layout);
  std::vector<Turn> turns;
  for (Message& message : messages) turns.push_back(reader.read(std::move(message), turns.size()));
  reader.warn();
  return turns;
}

}  // namespace synod
