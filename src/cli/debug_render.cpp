#include <nlohmann/json.hpp>

#include "base/error.h"
#include "chat/chat_format.h"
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
  const ChatOptions chat_options{job.thinking, job.continue_final_message};
  print(ChatFormat(chat_template).prepare(std::move(conversation), chat_options).prompt.text);
}

}  // namespace synod
