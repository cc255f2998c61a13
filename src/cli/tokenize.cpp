#include <fmt/format.h>

#include "cli/commands.h"
#include "cli/input.h"
#include "cli/model_source.h"
#include "cli/output.h"
#include "formats/checkpoint.h"
#include "text/tokenizer.h"

namespace synod {

void tokenize_command(const Options& options) {
  const Input input = read_input(options);
  const std::filesystem::path path = locate_model(options.model);
  const std::unique_ptr<Tokenizer> tokenizer = std::filesystem::is_directory(path)
                                                   ? load_tokenizer(path)
                                                   : load_tokenizer(*open_checkpoint(path));
  print(fmt::format("[{}]\n", fmt::join(tokenizer->encode(input.text), ", ")));
}

}  // namespace synod
