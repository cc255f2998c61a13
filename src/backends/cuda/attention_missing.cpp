#include "backends/cuda/attention.h"

namespace synod::cuda {

size_t page_bytes(const KvShape&) { throw Error("CUDA has no attention kernels."); }
void run(Queue&, const op::Attention&) { page_bytes({}); }
void run(Queue&, const op::LatentAttention&) { page_bytes({}); }
void run(Queue&, const op::PackedAttention&) { page_bytes({}); }

}  // namespace synod::cuda
