// What both product kernels do with weights: a warp copies a chunk of 16 rows to shared memory as
// they are stored, whatever their alignment, and each lane decodes its operands from there.
#pragma once

#include "backends/cuda/products/arguments.h"
#include "backends/cuda/products/decoders.cuh"

namespace synod::cuda {

// One matrix of a stack.
struct Source {
  const uint8_t* data;
  const uint8_t* scales;
  int scale_phase;
  float factor;

  static __device__ __forceinline__ Source of(const Stack& w, int index) {
    const Address data = w.data + (w.data_table ? w.data_table[index] : 0);
    const Address scales =
        w.scales + (w.scale_table && w.scale_bytes > 0 ? w.scale_table[index] : 0);
    return {reinterpret_cast<const uint8_t*>(data), reinterpret_cast<const uint8_t*>(scales),
            w.scale_phase, w.factor != 0 ? *reinterpret_cast<const float*>(data + w.factor) : 1};
  }

  __device__ __forceinline__ const uint8_t* row(const Stack& w, int index) const {
    return data + int64_t{index} * w.stride;
  }
  __device__ __forceinline__ const uint8_t* row_scales(const Stack& w, int index) const {
    return scales + int64_t{(index + scale_phase) >> w.scale_rows_log2} * w.scale_stride;
  }
};

// Eight rows from each of two matrices, or from one. The lane that gets the products of a gate row
// then gets those of its up row too.
struct Band {
  static constexpr int kRows = 16;

  Source upper;
  Source lower;
  int upper_row;
  int lower_row;

  // The band that gives outputs from `first` on.
  static __device__ __forceinline__ Band of(const Product& p, int matrix, int first) {
    const Source upper = Source::of(p.w, matrix);
    if (p.up.rows == 0) return {upper, upper, first, first + 8};
    return {upper, Source::of(p.up, matrix), first, first};
  }

  // Rows past the end repeat the last one.
  __device__ __forceinline__ const uint8_t* row(const Stack& w, int r) const {
    const int index = min((r < 8 ? upper_row : lower_row - 8) + r, w.rows - 1);
    return (r < 8 ? upper.data : lower.data) + int64_t{index} * w.stride;
  }
  __device__ __forceinline__ const uint8_t* row_scales(const Stack& w, int r) const {
    return r < 8 ? upper.row_scales(w, min(upper_row + r, w.rows - 1))
                 : lower.row_scales(w, min(lower_row + r - 8, w.rows - 1));
  }
};

// A band's chunk in shared memory. Each row is the aligned 16-byte pieces that cover its bytes, then
// two for its scales. Bytes past a row's end are zeros, which every format reads as finite.
template <class D>
struct Stage {
  Chunk chunk;
  int pieces;
  int pitch;  // an odd number of pieces, which puts eight rows in different banks

  __host__ __device__ __forceinline__ Stage(const Stack& w, bool few_rows)
      : chunk(D::chunk(w, few_rows)),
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
    if constexpr (D::kSteps > 0) {
#pragma unroll
      for (int first = 0; first < Band::kRows * pieces; first += kWarp) {
        const int r = (first + lane) / pieces;
        if (r >= Band::kRows) break;
        fetch_piece(to + r * pitch, band.row(w, r) + before, first + lane - r * pieces, each,
                    w.row_bytes - before);
      }
    } else {
      for (int r = lane / 4; r < Band::kRows; r += 8) {
        for (int piece = lane % 4; piece < pieces; piece += 4) {
          fetch_piece(to + r * pitch, band.row(w, r) + before, piece, each, w.row_bytes - before);
        }
      }
    }
    if constexpr (D::kStagesScales) {
      const int r = lane / 2;
      const int skipped = scales_before(w, index);
      fetch_piece(to + r * pitch + 16 * pieces, band.row_scales(w, r) + skipped, lane % 2,
                  scales_before(w, 1), w.scale_row_bytes - skipped);
    }
  }

  __device__ __forceinline__ Row row(const uint8_t* from, const Stack& w, const Band& band,
                                     int index, int r) const {
    const uint8_t* at = from + r * pitch;
    const uint8_t* scales = band.row_scales(w, r) + scales_before(w, index);
    return {at + (chunk.slack > 0 ? shift(band.row(w, r) + index * chunk_bytes(w)) : 0),
            D::kStagesScales ? at + 16 * pieces + shift(scales) : scales,
            r < 8 ? band.upper.factor : band.lower.factor};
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
