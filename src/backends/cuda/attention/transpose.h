#pragma once

#include "backends/cuda/queue.h"

namespace synod::cuda {

// The transposes of a weight's matrices, one below the other, as BF16 in scratch memory. It needs
// twice as much again meanwhile. Their rows and columns are multiples of 32.
Address transposed_bf16(Queue& queue, const Weight& weight);

}  // namespace synod::cuda
