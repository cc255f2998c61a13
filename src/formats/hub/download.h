#pragma once

#include <span>

#include "formats/hub.h"
#include "formats/hub/cache.h"

namespace synod::hub {

// Fetches files into the cache's blobs, once sure that the disk has room. Each is checked against
// its hash. What arrived before a failure is kept for the next call.
void download(const Repository& repository, std::span<const File> files, const Cache& cache);

}  // namespace synod::hub
