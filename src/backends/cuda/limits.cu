#include <algorithm>
#include <chrono>

#include "backends/cuda/kernel.cuh"
#include "backends/cuda/limits.h"

namespace synod::cuda {
namespace {

// Results go to shared memory only so that the compiler keeps the work.
__device__ __forceinline__ void keep(uint32_t value) {
  *reinterpret_cast<volatile uint32_t*>(shared_memory() + 4 * threadIdx.x) = value;
}

struct Read {
  static constexpr int kThreads = 256;

  const uint4* data;
  size_t count;

  __device__ void operator()() const {
    uint32_t all = 0;
#pragma unroll 4
    for (size_t i = blockIdx.x * kThreads + threadIdx.x; i < count; i += gridDim.x * kThreads) {
      const uint4 piece = data[i];
      all ^= piece.x ^ piece.y ^ piece.z ^ piece.w;
    }
    keep(all);
  }
};

struct Burn {
  static constexpr int kThreads = 256;
  static constexpr int kChains = 8;

  int rounds;

  __device__ void operator()() const {
    const uint32_t pair = pack_bf16(0.37F * static_cast<float>(threadIdx.x), -1.7F);
    const uint32_t a[4] = {pair, pair, pair, pair};
    float sums[kChains][4] = {};
    for (int round = 0; round < rounds; ++round) {
#pragma unroll
      for (int chain = 0; chain < kChains; ++chain) mma_bf16(sums[chain], a, pair, pair + chain);
    }
    for (const auto& sum : sums) keep(__float_as_uint(sum[0]));
  }
};

template <class Kernel>
double best_seconds(Queue& queue, const Kernel& kernel, int64_t blocks) {
  constexpr int kLaunches = 4;
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int sample = 0; sample < 4; ++sample) {
    queue.finish();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kLaunches; ++i) queue.launch(kernel, {blocks}, 4 * Kernel::kThreads);
    queue.flush(false);
    queue.finish();
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count() / kLaunches;
}

}  // namespace

DeviceLimits measure_limits(Queue& queue, Address memory, size_t bytes) {
  constexpr int kRounds = 1024;
  const int64_t blocks = 8 * queue.multiprocessors();
  const Read read = {reinterpret_cast<const uint4*>(memory), bytes / 16};
  const double products = static_cast<double>(blocks) * Burn::kThreads / kWarp * kRounds *
                          Burn::kChains * 16 * 8 * 16 / best_seconds(queue, Burn{kRounds}, blocks);
  return {static_cast<double>(bytes) / best_seconds(queue, read, blocks), products, products};
}

}  // namespace synod::cuda
