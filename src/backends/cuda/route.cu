// Routing, by one warp a row. Ranks are kept as integers in the same order, with zero for those
// that are out of the running, so the warp finds the best with two reductions.

#include "backends/cuda/kernel.cuh"
#include "backends/cuda/rows.h"

namespace synod::cuda {
namespace {

__device__ __forceinline__ uint32_t key_of(float rank) {
  const uint32_t bits = __float_as_uint(rank + 0.0F);  // -0 ties with 0
  return bits >> 31 ? ~bits : bits | 0x80000000;
}

__device__ __forceinline__ float rank_of(uint32_t key) {
  return __uint_as_float(key >> 31 ? key & 0x7FFFFFFF : ~key);
}

// Returns the index of the highest key, the lowest of equals, and clears that key. A lane touches
// only every 32nd key from its own number on.
__device__ __forceinline__ int take_best(uint32_t* keys, int count, int lane) {
  uint32_t best = 0;
  uint32_t index = lane;
#pragma unroll 4
  for (int i = lane; i < count; i += kWarp) {
    if (const uint32_t key = keys[i]; key > best) {
      best = key;
      index = i;
    }
  }
  const uint32_t top = __reduce_max_sync(kAllLanes, best);
  index = __reduce_min_sync(kAllLanes, best == top ? index : 0xFFFFFFFF);
  if (index % kWarp == static_cast<uint32_t>(lane)) keys[index] = 0;
  return static_cast<int>(index);
}

struct Route {
  static constexpr int kThreads = kWarp;

  op::Route op;

  __device__ __forceinline__ void score(float* scores, uint32_t* keys, int experts,
                                        int lane) const {
    const float* logits = row_of(op.logits, blockIdx.x);
    const Tensor& bias = op.routing.bias;
    const bool softmax = op.routing.scoring == Scoring::softmax;
    float top = -INFINITY;
    float sum = 0;
    if (softmax) {
      for (int e = lane; e < experts; e += kWarp) top = fmaxf(top, logits[e]);
      top = warp_max(top);
      for (int e = lane; e < experts; e += kWarp) sum += expf(logits[e] - top);
      sum = warp_sum(sum);
    }
    // A batch's loads are all under way before the first is used.
    constexpr int kBatch = 12;
    for (int first = lane; first < experts; first += kBatch * kWarp) {
      float values[kBatch];
      float biases[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int e = min(first + i * kWarp, experts - 1);
        values[i] = logits[e];
        biases[i] = bias.rows > 0 ? row_of(bias, 0)[e] : 0;
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int e = first + i * kWarp;
        const float power = expf(softmax ? values[i] - top : -values[i]);
        const float value = __fdividef(softmax ? power : 1, softmax ? sum : 1 + power);
        const float rank = value + biases[i];
        if (e < experts) {
          scores[e] = value;
          // Damaged weights must still choose distinct experts.
          keys[e] = key_of(fabsf(rank) < INFINITY ? rank : 0);
        }
      }
    }
    __syncwarp();
  }

  __device__ __forceinline__ void exclude_weak_groups(uint32_t* keys, int experts, int lane) const {
    const int groups = op.routing.groups;
    const int size = experts / groups;
    uint32_t* group_keys = keys + experts;
    for (int g = lane; g < groups; g += kWarp) {
      uint32_t best = 0;
      uint32_t second = 0;
      for (int e = g * size; e < (g + 1) * size; ++e) {
        second = max(second, min(best, keys[e]));
        best = max(best, keys[e]);
      }
      group_keys[g] = size > 1 ? key_of(rank_of(best) + rank_of(second)) : best;
    }
    for (int kept = 0; kept < op.routing.top_groups; ++kept) take_best(group_keys, groups, lane);
    __syncwarp();
    for (int e = lane; e < experts; e += kWarp) {
      if (group_keys[e / size] != 0) keys[e] = 0;
    }
  }

  __device__ void operator()() const {
    const Routing& routing = op.routing;
    const int experts = static_cast<int>(op.logits.cols);
    const int lane = static_cast<int>(threadIdx.x);
    auto* weights = reinterpret_cast<float*>(shared_memory());
    float* scores = weights + routing.top_k;
    auto* keys = reinterpret_cast<uint32_t*>(scores + experts);
    score(scores, keys, experts, lane);
    if (routing.groups > 1) exclude_weak_groups(keys, experts, lane);

    float sum = 1e-20F;
    for (int k = 0; k < routing.top_k; ++k) {
      const int expert = take_best(keys, experts, lane);
      sum += scores[expert];
      if (k % kWarp == lane) {
        row_of(op.routes.experts, blockIdx.x)[k] = expert;
        weights[k] = scores[expert];
      }
    }
    for (int k = lane; k < routing.top_k; k += kWarp) {
      row_of(op.routes.weights, blockIdx.x)[k] =
          routing.scale * weights[k] / (routing.normalize ? sum : 1);
    }
  }
};

}  // namespace

void run(Queue& queue, const op::Route& op) {
  queue.launch(Route{op}, {op.logits.rows},
               4 * (op.routing.top_k + 2 * op.logits.cols + op.routing.groups));
}

}  // namespace synod::cuda
