// Getting inputs ready for a product: rounding them, and sorting them by expert.

#include <algorithm>

#include "backends/cuda/kernel.cuh"
#include "backends/cuda/products/arguments.h"
#include "base/bits.h"

namespace synod::cuda {
namespace {

struct Round {
  static constexpr int kThreads = 128;

  Staged out;
  Tensor x;
  int heads;
  int head_step;  // in x
  int cols;       // of a head

  __device__ void operator()() const {
    const int col = 8 * static_cast<int>(blockIdx.y * kThreads + threadIdx.x);
    if (col >= out.stride) return;
    const int head = heads > 1 ? col / static_cast<int>(out.head_step) : 0;
    const int first = col - head * static_cast<int>(out.head_step);
    const int count = head < heads ? cols - first : 0;
    const float* from = row_of(x, blockIdx.x) + head * head_step + first;
    float4 low;
    float4 high;
    if (count >= 8 && reinterpret_cast<Address>(from) % 16 == 0) {
      low = reinterpret_cast<const float4*>(from)[0];
      high = reinterpret_cast<const float4*>(from)[1];
    } else {
      const auto at = [&](int i) { return i < count ? from[i] : 0; };
      low = {at(0), at(1), at(2), at(3)};
      high = {at(4), at(5), at(6), at(7)};
    }
    reinterpret_cast<uint4*>(out.address)[(blockIdx.x * out.stride + col) / 8] = {
        pack_bf16(low.x, low.y), pack_bf16(low.z, low.w), pack_bf16(high.x, high.y),
        pack_bf16(high.z, high.w)};
  }
};

// A counting sort in one block. The order within an expert is left to chance: no sum depends on it.
struct Sort {
  static constexpr int kThreads = 1024;

  Routes routes;
  const Address* present;
  int experts;
  int inputs;
  int most_tiles;
  Tile* tiles;
  int32_t* member_rows;
  float* member_weights;

  __device__ void operator()() const {
    auto* next = reinterpret_cast<int*>(shared_memory());  // for each expert
    int* first_tile = next + experts;
    int* counts = first_tile + experts + 1;
    const int thread = static_cast<int>(threadIdx.x);
    const int threads = static_cast<int>(blockDim.x);
    const int top_k = static_cast<int>(routes.experts.cols);
    const int members = static_cast<int>(routes.experts.rows) * top_k;
    const auto expert_of = [&](int i) { return row_of(routes.experts, i / top_k)[i % top_k]; };

    for (int e = thread; e < experts; e += threads) counts[e] = 0;
    __syncthreads();
#pragma unroll 4
    for (int i = thread; i < members; i += threads) {
      if (const int e = expert_of(i); e >= 0 && present[e] != 0) atomicAdd(&counts[e], 1);
    }
    __syncthreads();
    for (int e = thread; e <= experts; e += threads) {
      int start = 0;
      int tile = 0;
      for (int before = 0; before < e; ++before) {
        start += counts[before];
        tile += (counts[before] + inputs - 1) >> (__ffs(inputs) - 1);
      }
      first_tile[e] = tile;
      if (e == experts) break;
      next[e] = start;
      for (int done = 0; done < counts[e]; done += inputs) {
        tiles[tile++] = {e, start + done, min(inputs, counts[e] - done)};
      }
    }
    __syncthreads();
    for (int i = first_tile[experts] + thread; i < most_tiles; i += threads) tiles[i] = {};
#pragma unroll 4
    for (int i = thread; i < members; i += threads) {
      if (const int e = expert_of(i); e >= 0 && counts[e] > 0) {
        const int at = atomicAdd(&next[e], 1);
        member_rows[at] = i / top_k;
        member_weights[at] = row_of(routes.weights, i / top_k)[i % top_k];
      }
    }
  }
};

void launch_round(Queue& queue, const Round& round) {
  queue.launch(round, {round.x.rows, ceil_div(round.out.stride, 8 * Round::kThreads)});
}

}  // namespace

void stage(Queue& queue, const Staged& out, Tensor x) {
  launch_round(queue, {out, x, 1, 0, static_cast<int>(x.cols)});
}

Staged stage_heads(Queue& queue, Tensor x, int64_t heads, int64_t head_step, int64_t cols) {
  const int64_t step = round_up(cols, 8);
  const int64_t stride = (heads - 1) * step + Staged::stride_for(cols);
  const Staged out = {queue.scratch(2 * x.rows * stride), x.rows, stride, heads > 1 ? step : 0};
  launch_round(queue, {out, x, static_cast<int>(heads), static_cast<int>(head_step),
                       static_cast<int>(cols)});
  return out;
}

void sort_members(Queue& queue, Product& product, int inputs) {
  const int64_t members = product.routes.experts.rows * product.routes.experts.cols;
  const int most_tiles =
      static_cast<int>(members / inputs + std::min<int64_t>(members, product.count));
  const Sort sort = {product.routes,
                     product.w.data_table,
                     product.count,
                     inputs,
                     most_tiles,
                     reinterpret_cast<Tile*>(queue.scratch(most_tiles * sizeof(Tile))),
                     reinterpret_cast<int32_t*>(queue.scratch(4 * members)),
                     reinterpret_cast<float*>(queue.scratch(4 * members))};
  queue.launch(sort, {}, 4 * (3 * product.count + 1),
               static_cast<int>(std::min<int64_t>(round_up(members, kWarp), Sort::kThreads)));
  product.tiles = sort.tiles;
  product.most_tiles = most_tiles;
  product.member_rows = sort.member_rows;
  product.member_weights = sort.member_weights;
}

}  // namespace synod::cuda
