#pragma once

#include "backends/cuda/queue.h"
#include "ops/backend.h"

namespace synod::cuda {

// Products here multiply in BF16 whatever the format, so that rate stands for both of arithmetic's.
// `memory` is several times the card's caches, and is only read.
DeviceLimits measure_limits(Queue& queue, Address memory, size_t bytes);

}  // namespace synod::cuda
