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
  const TextFiles files = open_text_files(options.model);
  const std::unique_ptr<Tokenizer> tokenizer =
      files.checkpoint ? load_tokenizer(*files.checkpoint) : load_tokenizer(files.folder);
  print(fmt::format("[{}]\n", fmt::join(tokenizer->encode(input.text), ", ")));
}

}  // namespace synod
