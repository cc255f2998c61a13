#pragma once

#include <string>

#include "cli/options.h"

namespace synod {

// The disk cache's. Empty if none is given and there is no home.
std::string cache_folder(const Options& options);

void cache_command(const Options& options);
void cache_prune_command(const Options& options);

}  // namespace synod
