// Events, and the streams that copy to a card beside its work.
#pragma once

#include "backends/cuda/queue.h"
#include "ops/accelerator.h"

namespace synod::cuda {

// For the calling thread's card.
std::unique_ptr<Event> make_event();
std::unique_ptr<TransferQueue> make_transfer_queue(int device);

void signal(cudaStream_t stream, Event& event);
void await(cudaStream_t stream, Event& event);

}  // namespace synod::cuda
