#include "backends/cuda/attention/transpose.h"

#include "backends/cuda/kernel.cuh"
#include "backends/cuda/products.h"

namespace synod::cuda {
namespace {

// The grid is [tiles across, tiles down, matrices], with tiles of 32 by 32.
struct Transpose {
  static constexpr int kThreads = 256;
  static constexpr int kPitch = kWarp + 1;

  uint16_t* to;
  const float* from;

  __device__ void operator()() const {
    auto* tile = reinterpret_cast<float*>(shared_memory());
    const int64_t cols = int64_t{gridDim.x} * kWarp;
    const int64_t rows = int64_t{gridDim.y} * kWarp;
    const int lane = threadIdx.x % kWarp;
    for (int i = threadIdx.x / kWarp; i < kWarp; i += kThreads / kWarp) {
      const int64_t row = blockIdx.z * rows + blockIdx.y * kWarp + i;
      tile[i * kPitch + lane] = from[row * cols + blockIdx.x * kWarp + lane];
    }
    __syncthreads();
    for (int i = threadIdx.x / kWarp; i < kWarp; i += kThreads / kWarp) {
      const int64_t col = blockIdx.z * cols + blockIdx.x * kWarp + i;
      to[col * rows + blockIdx.y * kWarp + lane] = pack_bf16(tile[lane * kPitch + i], 0);
    }
  }
};

}  // namespace

Address transposed_bf16(Queue& queue, const Weight& weight) {
  const Address result = queue.scratch(2 * weight.rows * weight.cols);
  const Queue::Scope scope(queue);
  const Tensor exact = {queue.scratch(4 * weight.rows * weight.cols), weight.rows, weight.cols,
                        weight.cols};
  decode(queue, exact, weight);
  queue.launch(Transpose{reinterpret_cast<uint16_t*>(result), row_of(exact, 0)},
               {weight.cols / kWarp, weight.rows / weight.count / kWarp, weight.count},
               kWarp * Transpose::kPitch * sizeof(float));
  return result;
}

}  // namespace synod::cuda
