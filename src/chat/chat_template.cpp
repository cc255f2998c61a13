#include "chat/chat_template.h"

#include <algorithm>

#include "chat/template_input.h"
#include "chat/template_source.h"
#include "jinja/template.h"
#include "jinja/template_error.h"

namespace synod {

struct ChatTemplate::Compiled {
  TemplateSource source;
  jinja::Template standard;
  jinja::Template with_tools;
};

ChatTemplate ChatTemplate::load(const Checkpoint& checkpoint,
                                const std::filesystem::path& override_file) {
  return ChatTemplate(find_template(checkpoint, override_file));
}

ChatTemplate ChatTemplate::load_folder(const std::filesystem::path& folder,
                                       const std::filesystem::path& override_file) {
  return ChatTemplate(find_template(folder, override_file));
}

ChatTemplate::ChatTemplate(const TemplateSource& source) {
  const jinja::Template standard(source.standard.text, source.standard.name);
  const auto& other = source.with_tools;
  compiled_ = std::make_shared<const Compiled>(
      Compiled{source, standard, other ? jinja::Template(other->text, other->name) : standard});
}

Prompt ChatTemplate::render(const Conversation& conversation) const {
  const auto& chosen = conversation.tools.empty() ? compiled_->standard : compiled_->with_tools;
  const auto attempt = [&](NoContent no_content) {
    return to_prompt(chosen.render(
        template_variables(conversation, compiled_->source.special_tokens, no_content)));
  };
  const auto lacks_content = [](const Message& message) {
    return std::holds_alternative<std::monostate>(message.content);
  };
  try {
    return attempt(NoContent::omitted);
  } catch (const jinja::TemplateError&) {
    if (std::ranges::none_of(conversation.messages, lacks_content)) throw;
  }
  // Clients send null content beside tool calls, and some templates, such as Qwen3's, need text.
  return attempt(NoContent::empty_string);
}

const std::string& ChatTemplate::text(bool with_tools) const {
  const TemplateSource& source = compiled_->source;
  return with_tools && source.with_tools ? source.with_tools->text : source.standard.text;
}

const TemplateSource& ChatTemplate::source() const { return compiled_->source; }

}  // namespace synod
