#pragma once

#include "backends/cuda/queue.h"
#include "ops/operation.h"

namespace synod::cuda {

// Throws an Error for a shape or cache type that has no kernel.
size_t page_bytes(const KvShape& shape);

void run(Queue& queue, const op::Attention& op);
void run(Queue& queue, const op::LatentAttention& op);
void run(Queue& queue, const op::PackedAttention& op);

}  // namespace synod::cuda
