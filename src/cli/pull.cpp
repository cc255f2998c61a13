#include "base/error.h"
#include "cli/commands.h"
#include "cli/model_source.h"
#include "cli/output.h"

namespace synod {

void pull_command(const Options& options) {
  const std::optional<hub::Ref> name = hub::parse_ref(options.model);
  if (!name) throw UsageError("MODEL: got '{}', expected owner/name[:quant].", options.model);
  print(hub::pull(*name, download_check({})).string() + "\n");
}

}  // namespace synod
