#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "formats/hub.h"

namespace synod::hub {

// The mmproj file of the revision that a cached GGUF model came from, downloaded if need be. Empty
// if there is none. `model` is what `resolve` gave.
std::filesystem::path resolve_projector(const Ref& ref, const std::filesystem::path& model);

// The file that it would download, by the name of each GGUF variant that has one.
std::map<std::string, File> list_projectors(const Repository& repository);

}  // namespace synod::hub
