// Converting rows between number types. A warp takes blocks of 32 numbers, one in each lane.
#pragma once

#include "backends/cuda/attention/plane.h"
#include "backends/cuda/kernel.cuh"

namespace synod::cuda {

// A warp loads this many numbers before it stores any.
inline constexpr int kMovedAtOnce = 4 * kCacheBlock;

// The same bits as rotate_cache_blocks.
__device__ __forceinline__ float rotate_block(float x, int lane) {
  x = __fmul_rn(x, 0.17677669529F);
#pragma unroll
  for (int step = 1; step < kWarp; step *= 2) {
    const float other = __shfl_xor_sync(kAllLanes, x, step);
    x = lane & step ? other - x : x + other;
  }
  return x;
}

struct StoredRow {
  // `page` counts only in a paged plane, where `row` is below kPageRows.
  __device__ __forceinline__ StoredRow(const Plane& plane, int head, int page, int row)
      : type(plane.type) {
    const int within = plane.rounded() ? row % kSlabRows : 0;
    auto* slab = reinterpret_cast<uint8_t*>(plane.address) + head * plane.head_step +
                 page * plane.page_step + int64_t{row - within} * plane.stride;
    bytes = slab + within * plane.code_bytes();
    scales = reinterpret_cast<uint16_t*>(slab + kSlabRows * plane.code_bytes()) +
             within * (plane.width / kCacheBlock);
  }

  __device__ __forceinline__ float load(int i) const {
    if (type == Numbers::f32) return reinterpret_cast<const float*>(bytes)[i];
    if (type == Numbers::f16) return widen_f16(reinterpret_cast<const uint16_t*>(bytes)[i]);
    const int code = type == Numbers::q8_0
                         ? static_cast<int8_t>(bytes[i])
                         : (bytes[i / 32 * 16 + i % 16] >> i % 32 / 16 * 4 & 15) - 8;
    return static_cast<float>(code) * widen_f16(scales[i / kCacheBlock]);
  }

  __device__ __forceinline__ void store(int i, float x) const {
    if (type == Numbers::f32) {
      reinterpret_cast<float*>(bytes)[i] = x;
    } else {
      reinterpret_cast<uint16_t*>(bytes)[i] =
          type == Numbers::f16 ? pack_f16(x, 0) : pack_bf16(x, 0);
    }
  }

  // As ops/cache_format.h defines it.
  __device__ __forceinline__ void store_block(int block, int lane, float x) const {
    // Compared as bits, a NaN is the largest, and so reaches the scale.
    const uint32_t size = __float_as_uint(x) & 0x7FFFFFFF;
    const uint32_t largest = __reduce_max_sync(kAllLanes, size);
    const float bound = __uint_as_float(largest);
    float scale = bound / 127;
    if (type == Numbers::q8_0) {
      bytes[block * kCacheBlock + lane] =
          static_cast<int>(rintf(bound > 1e-20F ? x * (127 / bound) : 0));
    } else {
      const float peak =
          __shfl_sync(kAllLanes, x, __ffs(__ballot_sync(kAllLanes, size == largest)) - 1);
      const float q = fminf(7, rintf(bound > 1e-20F ? x * (-8 / peak) : 0));
      scale = warp_sum(x * q) / fmaxf(warp_sum(q * q), 1);
      const int code = static_cast<int>(q) + 8;
      const int high = __shfl_xor_sync(kAllLanes, code, 16);
      if (lane < 16) bytes[block * 16 + lane] = code | high << 4;
    }
    if (lane == 0) scales[block] = pack_f16(scale, 0);
  }

  Numbers type;
  uint8_t* bytes;
  uint16_t* scales;
};

// Writes up to kMovedAtOnce of the target's numbers, from `start` on.
__device__ __forceinline__ void move_numbers(const Move& move, const StoredRow& to,
                                             const StoredRow& from, int start, int lane) {
  float values[kMovedAtOnce / kWarp];
#pragma unroll
  for (int b = 0; b < kMovedAtOnce / kWarp; ++b) {
    const int i = start + b * kWarp + lane;
    values[b] = i < move.count ? from.load(move.first + i) : 0;
  }
#pragma unroll 1
  for (int first = start; first < min(start + kMovedAtOnce, move.to.width); first += kWarp) {
    const float x = move.rotate ? rotate_block(values[0], lane) : values[0];
    if (move.to.rounded()) {
      to.store_block(first / kCacheBlock, lane, x);
    } else if (first + lane < move.to.width) {
      to.store(first + lane, x);
    }
#pragma unroll
    for (int b = 1; b < kMovedAtOnce / kWarp; ++b) values[b - 1] = values[b];
  }
}

}  // namespace synod::cuda
