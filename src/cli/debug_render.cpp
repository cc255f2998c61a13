#include <nlohmann/json.hpp>

#include "base/error.h"
#include "chat/chat_template.h"
#include "cli/commands.h"
#include "cli/model_source.h"
#include "cli/output.h"
#include "cli/template_variables.h"
#include "formats/checkpoint.h"

namespace synod {
namespace {

Conversation read_request(const std::string& file) {
  const Json request = read_json_file(file);
  try {
    return read_openai_conversation(request);
  } catch (const Error& error) {
    throw Error("{}: {}", file, error.what());
  }
}

}  // namespace

void debug_render_command(const Options& options) {
  const TemplateVariables defaults = template_variables(options);
  Conversation conversation = read_request(*options.file);
  // The request's own come later, so they count.
  conversation.variables.insert(conversation.variables.begin(), defaults.begin(), defaults.end());

  const std::filesystem::path path = locate_model(options.model);
  const std::string override_file = options.chat_template_file.value_or("");
  const ChatTemplate chat_template =
      std::filesystem::is_directory(path)
          ? ChatTemplate::load_folder(path, override_file)
          : ChatTemplate::load(*open_checkpoint(path), override_file);
  print(chat_template.render(conversation).text);
}

}  // namespace synod
