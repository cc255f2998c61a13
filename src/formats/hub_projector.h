#pragma once

#include <filesystem>

#include "formats/hub.h"

namespace synod::hub {

// The mmproj file of the revision that a cached GGUF model came from, downloaded if need be. Empty
// if there is none. `model` is what `resolve` gave.
std::filesystem::path resolve_projector(const Ref& ref, const std::filesystem::path& model);

}  // namespace synod::hub
