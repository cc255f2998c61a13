#include <filesystem>

#include "cli/commands.h"
#include "cli/model_source.h"
#include "cli/template_variables.h"
#include "server/server_options.h"

namespace synod {
namespace {

// A hub name as it is, or else the file's or folder's name.
std::string default_name(const std::string& model) {
  if (hub_name(model)) return model;
  const std::filesystem::path path = std::filesystem::absolute(model).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).filename().string();
}

ModelConfig model_config(const Options& options) {
  return {
      .name = options.alias.empty() ? default_name(options.model) : options.alias,
      .open = [options] { return open_model(options.model, options.engine_options()); },
      .engine = options.engine_options(),
      .scheduler = options.scheduler,
      .chat_template_file = options.chat_template_file.value_or(""),
      .template_variables = template_variables(options),
      .sampling = [options](SamplingSettings own) { return options.sampling_over(std::move(own)); },
  };
}

}  // namespace

void serve_command(const Options& options) {
  ServerOptions server = options.server;
  server.models = {model_config(options)};
  serve(server);
}

}  // namespace synod
