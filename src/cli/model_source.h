// From the MODEL argument to files on this machine.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "engine/plan.h"
#include "formats/hub.h"

namespace synod {

// What `model` names on the hub, or nothing if it is a path.
std::optional<hub::Ref> hub_name(const std::string& model);

// Refuses the download of a model that cannot run, and warns of one that will not fit in memory.
hub::Check download_check(const EngineOptions& options);

// The folder or file, after a download if it is a hub name that the cache lacks.
std::filesystem::path locate_model(const std::string& model, const EngineOptions& options = {});

std::shared_ptr<const Checkpoint> open_model(const std::string& model,
                                             const EngineOptions& options);

}  // namespace synod
