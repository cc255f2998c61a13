#include "chat/template_traits.h"

#include "base/error.h"
#include "chat/dialect.h"
#include "chat/json_values.h"
#include "chat/parse/reply_input.h"

namespace synod {
namespace {

// Words that no template has.
const std::string kFirst = "qzfirst";
const std::string kSecond = "qzsecond";

Message say(const char* role, const std::string& text = "Hello.") {
  return {.role = role, .content = text};
}

class Probe {
 public:
  explicit Probe(const ChatTemplate& chat_template) : template_(chat_template) {}

  // Empty if the template refuses.
  std::string render(std::vector<Message> messages, std::vector<SharedJson> tools = {}) const {
    try {
      return template_.render({.messages = std::move(messages), .tools = std::move(tools)}).text;
    } catch (const Error&) {
      return {};
    }
  }

  std::string render_call(SharedJson arguments, Message::Content result) const {
    const std::string id = "000000001";
    Message call = say("assistant", "");
    call.tool_calls = {{.id = id, .name = "f", .arguments = std::move(arguments)}};
    return render(
        {say("user"), call, {.role = "tool", .content = std::move(result), .tool_call_id = id}},
        {shared_json(R"({"type": "function", "function": {"name": "f", "description": "F.",
                                   "parameters": {"type": "object", "properties": {}}}})")});
  }

 private:
  const ChatTemplate& template_;
};

// None unless the text has both words, in order.
std::optional<std::string> between_words(const std::string& text) {
  const size_t first = text.find(kFirst);
  const size_t second = text.find(kSecond, first);
  if (second == std::string::npos) return std::nullopt;
  return text.substr(first + kFirst.size(), second - first - kFirst.size());
}

std::string separator_in(const std::string& text) {
  const auto between = between_words(text);
  return between && trimmed(*between).empty() ? *between : "\n";
}

}  // namespace

TemplateTraits::TemplateTraits(const ChatTemplate& chat_template) {
  const std::string& text = chat_template.text();
  has_think_tags = contains(text, kThinkOpen) || contains(text, kThinkClose);
  reads_reasoning = contains(text, "reasoning_content") || contains(text, ".thinking");

  const Probe probe(chat_template);
  const auto keeps_later = [&](const char* role) {
    return between_words(probe.render({say("user"), say("assistant", kFirst), say(role, kSecond),
                                       say("user")}))
        .has_value();
  };
  keeps_first_system = contains(probe.render({say("system", kFirst), say("user")}), kFirst);
  keeps_later_system = keeps_later("system");
  keeps_other_roles = keeps_later("critic");

  const SharedJson arguments = json_member("a", kFirst);
  keeps_calls = between_words(probe.render_call(arguments, kSecond)).has_value();
  const std::string broken = "{\"" + kFirst;
  const std::string with_broken = probe.render_call(json_string(broken), kSecond);
  takes_text_arguments = contains(with_broken, kFirst);
  keeps_argument_spelling = contains(with_broken, broken);

  const std::vector<ContentPart> parts = {{.text = kFirst}, {.text = kSecond}};
  between_parts = separator_in(probe.render({{.role = "user", .content = parts}}));
  between_result_parts = separator_in(probe.render_call(nullptr, parts));
}

}  // namespace synod
