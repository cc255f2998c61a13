// Joins the partial results of a split context. Bound by latency: they lie in the second cache.

#include <algorithm>

#include "backends/cuda/attention/flash.h"
#include "backends/cuda/attention/move.cuh"

namespace synod::cuda {
namespace {

// A warp takes 32 numbers of one query, and its groups of four lanes take turns at the splits. The
// grid is [rows, blocks of a row's heads].
struct Combine {
  static constexpr int kWarps = 4;
  static constexpr int kThreads = kWarps * kWarp;

  const uint16_t* partials;
  const float* logs;
  Plane out;
  Plane copy;
  int32_t heads;
  Division division;
  int32_t width;   // of a partial result
  int32_t blocks;  // of a head
  bool rotate;

  __device__ void operator()() const {
    const int lane = threadIdx.x % kWarp;
    const int piece = blockIdx.y * kWarps + threadIdx.x / kWarp;
    const int head = piece / blocks;
    const int first = piece % blocks * kCacheBlock;
    if (head >= heads) return;
    float x = first < width
                  ? mean((int64_t{blockIdx.x} * heads + head) * division.most_splits, first, lane)
                  : 0;
    if (rotate) x = rotate_block(x, lane);
    const int column = first + lane;
    if (out.address && column < out.width) StoredRow(out, head, 0, blockIdx.x).store(column, x);
    if (copy.address && column < copy.width) {
      StoredRow(copy, head, 0, blockIdx.x).store(column, column < out.width ? x : 0);
    }
  }

  // Of number `first + lane`.
  __device__ __forceinline__ float mean(int64_t slot, int first, int lane) const {
    const int splits = division.splits(Division::find(division.first_rows, blockIdx.x));
    // The splits that had no keys come last, and wrote only their logs.
    float top = -INFINITY;
    int used = 0;
#pragma unroll 5
    for (int split = lane; split < splits; split += kWarp) {
      const float log = logs[slot + split];
      top = fmaxf(top, log);
      if (log != -INFINITY) used = split + 1;
    }
    top = warp_max(top);
    used = __reduce_max_sync(kAllLanes, used);

    float total = 0;
    float sums[8] = {};
    constexpr int kAtOnce = 6;
    for (int start = lane / 4; start < used; start += 8 * kAtOnce) {
      uint4 loaded[kAtOnce];
      float weights[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int64_t at = slot + min(start + 8 * i, used - 1);
        loaded[i] = reinterpret_cast<const uint4*>(partials + at * width + first)[lane % 4];
        weights[i] = logs[at];
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const float weight = start + 8 * i < used ? fast_exp2(weights[i] - top) : 0;
        const uint32_t words[4] = {loaded[i].x, loaded[i].y, loaded[i].z, loaded[i].w};
        total += weight;
#pragma unroll
        for (int j = 0; j < 8; ++j) sums[j] += weight * widen_f16(words[j / 2] >> j % 2 * 16);
      }
    }
    // Each round halves what a lane holds, until lane 4j + t has the whole of sums[j].
#pragma unroll
    for (int half = 4; half > 0; half /= 2) {
      const bool upper = lane & 4 * half;
      total += __shfl_xor_sync(kAllLanes, total, 4 * half);
#pragma unroll
      for (int j = 0; j < half; ++j) {
        const float given = upper ? sums[j] : sums[j + half];
        sums[j] = (upper ? sums[j + half] : sums[j]) + __shfl_xor_sync(kAllLanes, given, 4 * half);
      }
    }
    return __shfl_sync(kAllLanes, sums[0], (lane / 8 * 2 + lane % 2) * 4 + lane / 2 % 4) / total;
  }
};

}  // namespace

void combine(Queue& queue, const Attend& attend, int64_t rows, bool rotate, const Plane& copy) {
  const int heads = attend.heads * attend.group;
  const auto blocks =
      static_cast<int>(ceil_div(std::max(attend.out.width, copy.width), kCacheBlock));
  queue.launch(Combine{attend.partials, attend.logs, attend.out, copy, heads, attend.division,
                       attend.partial_width(), blocks, rotate},
               {rows, ceil_div(int64_t{heads} * blocks, Combine::kWarps)});
}

}  // namespace synod::cuda
