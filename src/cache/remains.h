#pragma once

#include "cache/file.h"

namespace synod::cache {

// Removes the temporary files that killed processes left in `folder`, and returns their paths.
std::vector<Path> remove_remains(const Path& folder);

}  // namespace synod::cache
