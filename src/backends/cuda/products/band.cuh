// What both product kernels do with weights: a warp copies a chunk of 16 rows to shared memory as
// they are stored, whatever their alignment, and each lane decodes its operands from there.
#pragma once

#include "backends/cuda/products/arguments.h"
#include "backends/cuda/products/decoders.cuh"

namespace synod::cuda {

// Row `index` of one of a stack's matrices. Rows past the end repeat the last one.
__device__ __forceinline__ Row row_of(const Stack& w, int matrix, int index) {
  index = min(index, w.rows - 1);
  const Address data = w.data + (w.data_table ? w.data_table[matrix] : 0);
  const Address scales =
      w.scales + (w.scale_table && w.scale_bytes > 0 ? w.scale_table[matrix] : 0);
  const int64_t tile = (index + w.scale_phase) >> w.scale_rows_log2;
  return {reinterpret_cast<const uint8_t*>(data) + int64_t{index} * w.stride,
          reinterpret_cast<const uint8_t*>(scales) + tile * w.scale_stride,
          w.factor != 0 ? *reinterpret_cast<const float*>(data + w.factor) : 1};
}

// A warp's sixteen rows: eight from each of two matrices, or all from one. Four lanes share rows g
// and g + 8, so the lane that gets the products of a gate row gets those of its up row too.
struct Band {
  static constexpr int kRows = 16;

  Row rows[2];

  // A lane's part of the band that gives outputs from `first` on.
  static __device__ __forceinline__ Band of(const Product& p, int matrix, int first, int lane) {
    const int index = first + lane / 4;
    return {{row_of(p.w, matrix, index),
             p.up.rows > 0 ? row_of(p.up, matrix, index) : row_of(p.w, matrix, index + 8)}};
  }
};

// A band's chunk in shared memory. Each row is the aligned 16-byte pieces that cover its bytes,
// then two for its scales. Bytes past a row's end are zeros, which every format reads as finite.
template <class D>
struct Stage {
  static constexpr int kLongestChunk = 256;  // in bytes

  Chunk chunk;
  int pieces;
  int pitch;  // an odd number of pieces, which puts eight rows in different banks

  explicit __host__ __device__ __forceinline__ Stage(const Stack& w)
      : chunk(D::chunk(w)),
        pieces((chunk.bytes + chunk.slack + 15) / 16),
        pitch(((pieces + (D::kStagesScales ? 2 : 0)) | 1) * 16) {}

  __host__ __device__ __forceinline__ int bytes() const { return Band::kRows * pitch; }
  __host__ __device__ __forceinline__ int chunks(const Stack& w) const {
    return (w.cols + chunk.cols - 1) / chunk.cols;
  }

  __device__ __forceinline__ int chunk_bytes(const Stack& w) const {
    return D::kTwoParts ? chunk.cols * w.block_bytes : chunk.bytes;
  }
  __device__ __forceinline__ int scales_before(const Stack& w, int index) const {
    return (index * chunk.cols >> w.scale_cols_log2) * w.scale_bytes;
  }
  static __device__ __forceinline__ int shift(const uint8_t* at) {
    return static_cast<int>(reinterpret_cast<Address>(at) & 15);
  }

  // Piece `piece` of those that cover `wanted` bytes at `from`, of which `there` exist.
  static __device__ __forceinline__ void fetch_piece(uint8_t* to, const uint8_t* from, int piece,
                                                     int wanted, int there) {
    const int offset = 16 * piece - shift(from);
    if (offset >= wanted) return;
    const int bytes = max(min(there - offset, 16), 0);
    copy_async(to + 16 * piece, from + (bytes > 0 ? offset : -shift(from)), bytes);
  }

  __device__ __forceinline__ void fetch(uint8_t* to, const Stack& w, const Band& band, int index,
                                        int lane) const {
    const int each = chunk_bytes(w);
    const int before = index * each;
    const int t = lane % 4;
    to += lane / 4 * pitch;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint8_t* from = band.rows[half].codes + before;
      uint8_t* row = to + half * 8 * pitch;
      if (before + each <= w.row_bytes) {
        // Nearly every chunk is whole, and then a piece costs one instruction.
        const int skew = chunk.slack > 0 ? shift(from) : 0;
        const uint8_t* mine = from - skew + 16 * t;
#pragma unroll
        for (int at = 0; at < kLongestChunk + 16; at += 64) {
          if (at < each + chunk.slack && (at + 64 <= each || at + 16 * t < skew + each)) {
            copy_async(row + 16 * t + at, mine + at);
          }
        }
      } else {
#pragma unroll 1
        for (int piece = t; piece < pieces; piece += 4) {
          fetch_piece(row, from, piece, each, w.row_bytes - before);
        }
      }
    }
    if constexpr (D::kStagesScales) {
      const int skipped = scales_before(w, index);
      fetch_piece(to + t / 2 * 8 * pitch + 16 * pieces,
                  (t < 2 ? band.rows[0].scales : band.rows[1].scales) + skipped, t % 2,
                  scales_before(w, 1), w.scale_row_bytes - skipped);
    }
  }

  // One of the lane's two rows, as fetched to `from`.
  __device__ __forceinline__ Row row(const uint8_t* from, const Stack& w, const Band& band,
                                     int index, int half, int lane) const {
    const Row& whole = band.rows[half];
    const uint8_t* at = from + (8 * half + lane / 4) * pitch;
    const uint8_t* scales = whole.scales + scales_before(w, index);
    return {at + (chunk.slack > 0 ? shift(whole.codes + index * chunk_bytes(w)) : 0),
            D::kStagesScales ? at + 16 * pieces + shift(scales) : scales, whole.factor};
  }
};

// Adds the products of two rows' numbers for 32 columns with a lane's share of the inputs.
__device__ __forceinline__ void multiply(float (&sums)[4], const uint32_t (&upper)[4],
                                         const uint32_t (&lower)[4], uint4 x) {
  const uint32_t first[4] = {upper[0], lower[0], upper[1], lower[1]};
  const uint32_t second[4] = {upper[2], lower[2], upper[3], lower[3]};
  mma_bf16(sums, first, x.x, x.y);
  mma_bf16(sums, second, x.z, x.w);
}

}  // namespace synod::cuda
