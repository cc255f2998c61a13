#include "base/error.h"
#include "cli/commands.h"
#include "cli/model_source.h"
#include "cli/output.h"

namespace synod {

void pull_command(const Options& options) {
  const std::optional<hub::Ref> name = hub::parse_ref(options.model);
  if (!name) throw UsageError("MODEL: got '{}', expected owner/name[:quant].", options.model);
  const std::filesystem::path path = hub::pull(*name, download_check({}));
  if (!std::filesystem::is_directory(path)) find_mmproj(options.model, *open_checkpoint(path), {});
  print(path.string() + "\n");
}

}  // namespace synod
