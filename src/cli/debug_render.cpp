#include <nlohmann/json.hpp>

#include "base/error.h"
#include "chat/chat_format.h"
#include "cli/commands.h"
#include "cli/model_source.h"
#include "cli/output.h"
#include "cli/template_variables.h"
#include "formats/checkpoint.h"

namespace synod {
namespace {

Conversation read_request(const Json& request, const std::string& file) {
  try {
    return read_openai_conversation(request);
  } catch (const Error& error) {
    throw Error("{}: {}", file, error.what());
  }
}

ChatOptions read_chat_options(const Json& request) {
  ChatOptions options;
  const Json thinking = request.value("enable_thinking", Json());
  if (thinking.is_boolean()) options.thinking = thinking.get<bool>();
  options.continue_final_message = request.value("continue_final_message", Json()) == true;
  return options;
}

}  // namespace

void debug_render_command(const Options& options) {
  const TemplateVariables defaults = template_variables(options);
  const Json request = read_json_file(*options.file);
  Conversation conversation = read_request(request, *options.file);
  // The request's own come later, so they count.
  conversation.variables.insert(conversation.variables.begin(), defaults.begin(), defaults.end());

  const std::filesystem::path path = locate_model(options.model);
  const std::string override_file = options.chat_template_file.value_or("");
  const ChatTemplate chat_template =
      std::filesystem::is_directory(path)
          ? ChatTemplate::load_folder(path, override_file)
          : ChatTemplate::load(*open_checkpoint(path), override_file);
  if (options.no_dialect) return print(chat_template.render(conversation).text);
  print(ChatFormat(chat_template)
            .prepare(std::move(conversation), read_chat_options(request))
            .prompt.text);
}

}  // namespace synod
