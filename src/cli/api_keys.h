#pragma once

#include <string>
#include <vector>

#include "cli/options.h"

namespace synod {

// Those in each --api-key-file, and then those of --api-key. A file with none is an Error: the
// server would be open to all.
std::vector<std::string> api_keys(const Options& options);

}  // namespace synod
