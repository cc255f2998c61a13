#pragma once

#include "backends/cpu/kernels.h"
#include "base/thread_pool.h"
#include "ops/backend.h"

namespace synod::cpu {

// The best of a few short runs on all the pool's threads. Takes under a second.
DeviceLimits measure_limits(ThreadPool& pool, const InstructionSet& isa);

}  // namespace synod::cpu
