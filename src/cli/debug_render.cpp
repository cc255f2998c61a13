#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/error.h"
#include "chat/attachments.h"
#include "cli/commands.h"
#include "cli/model_source.h"
#include "cli/output.h"
#include "cli/template_variables.h"
#include "formats/checkpoint.h"
#include "server/openai_chat.h"

namespace synod {
namespace {

ChatJob read_request(const std::string& file, bool as_server) {
  const Json request = read_json_file(file);
  try {
    if (as_server) return read_openai_chat_request(Field(request));
    ChatJob job;
    job.conversation = read_openai_conversation(request);
    return job;
  } catch (const Error& error) {
    throw Error("{}: {}", file, error.what());
  }
}

bool has_pictures(const Message& message) {
  const auto* parts = std::get_if<std::vector<ContentPart>>(&message.content);
  return parts && std::ranges::any_of(*parts, [](const ContentPart& part) {
           return picture_url(part).has_value();
         });
}

// Only the weights' headers tell whether a model sees. Without them it counts as one that does not.
Plan plan_for_pictures(const TextFiles& files) {
  try {
    return files.checkpoint ? Plan() : make_plan(*open_checkpoint(files.folder), {});
  } catch (const Error&) {
    return {};
  }
}

std::string render(const ChatFormat& format, ChatJob job, const TextFiles& files,
                   const Options& options) {
  const ChatOptions chat_options{job.thinking, job.continue_final_message};
  const bool pictures = std::ranges::any_of(job.conversation.messages, has_pictures);
  const Plan plan = pictures ? plan_for_pictures(files) : Plan();
  if (!plan.vision) return format.prepare(std::move(job.conversation), chat_options).prompt.text;
  const auto tokenizer = load_tokenizer(files.folder);  // a GGUF model never sees by itself
  Attachments attachments(format, *tokenizer, plan);
  attachments.take_from(job.conversation,
                        media::Loader({*plan.vision, options.media.clip_tokens, plan.context}, {}));
  Prompt prompt = format.prepare(std::move(job.conversation), chat_options).prompt;
  attachments.place_in(prompt);
  return prompt.text;
}

}  // namespace

void debug_render_command(const Options& options) {
  const TemplateVariables defaults = template_variables(options);
  ChatJob job = read_request(*options.file, !options.no_dialect);
  Conversation& conversation = job.conversation;
  // The request's own come later, so they count.
  conversation.variables.insert(conversation.variables.begin(), defaults.begin(), defaults.end());

  const TextFiles files = open_text_files(options.model);
  const std::string override_file = options.chat_template_file.value_or("");
  const ChatTemplate chat_template = files.checkpoint
                                         ? ChatTemplate::load(*files.checkpoint, override_file)
                                         : ChatTemplate::load_folder(files.folder, override_file);
  if (options.no_dialect) return print(chat_template.render(conversation).text);
  print(render(ChatFormat(chat_template), std::move(job), files, options));
}

}  // namespace synod
