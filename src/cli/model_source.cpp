#include "cli/model_source.h"

#include "base/log.h"
#include "base/units.h"

namespace synod {

std::optional<hub::Ref> hub_name(const std::string& model) {
  // A missing models/x.gguf is a mistyped path, not a repository.
  if (std::filesystem::exists(model) || model.ends_with(".gguf")) return std::nullopt;
  return hub::parse_ref(model);
}

hub::Check download_check(const EngineOptions& options) {
  return [options](const Checkpoint& remote) {
    const Plan plan = make_plan(remote, options);
    if (plan.fits) return;
    log::warning(
        "{} needs {} of memory, and has {}. It will still run, slowly, reading weights from disk "
        "as it needs them. 'synod inspect' lists a repository's variants.",
        remote.location(), format_bytes(plan.memory_bytes()), format_bytes(plan.ram));
  };
}

std::filesystem::path locate_model(const std::string& model, const EngineOptions& options) {
  const std::optional<hub::Ref> name = hub_name(model);
  return name ? hub::resolve(*name, download_check(options)) : std::filesystem::path(model);
}

std::shared_ptr<const Checkpoint> open_model(const std::string& model,
                                             const EngineOptions& options) {
  return open_checkpoint(locate_model(model, options));
}

}  // namespace synod
