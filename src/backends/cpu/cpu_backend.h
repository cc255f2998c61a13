#pragma once

#include <memory>

#include "base/thread_pool.h"
#include "ops/backend.h"

namespace synod::cpu {

struct InstructionSet;

std::unique_ptr<Backend> open_with(ThreadPool& pool, const InstructionSet& isa);

// With the best instruction set that the processor has.
std::unique_ptr<Backend> open(ThreadPool& pool);
// As on a processor with no kernels of its own.
std::unique_ptr<Backend> open_portable(ThreadPool& pool);

}  // namespace synod::cpu
