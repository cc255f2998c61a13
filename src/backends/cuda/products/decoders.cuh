// How each format's weights become the tensor cores' BF16 operands.
//
// A decoder gives one lane its share of 32 columns of a row: lane t of four takes columns 8t to
// 8t + 7, or with kSplit 4t to 4t + 3 and 16 + 4t to 19 + 4t. Activations are read in the same
// order, so it need not be the instruction's own. With kScaled the numbers are exact codes, which a
// scale has yet to multiply; otherwise they are the weights, rounded.
#pragma once

#include "backends/cuda/kernel.cuh"
#include "backends/cuda/weights.h"

namespace synod::cuda {

struct Fragment {
  uint32_t pairs[4];
  uint32_t rest[4];  // with kTwoParts, what rounding left over
  float scale;
};

// A chunk of a row.
struct Row {
  const uint8_t* codes;
  const uint8_t* scales;
  float factor;
};

// How much of a row is copied to shared memory at a time.
struct Chunk {
  int cols;
  int bytes;
  int slack;  // how far past a multiple of 16 bytes it may start
};

struct PlainDecoder {
  static constexpr bool kSplit = false;
  static constexpr bool kScaled = true;
  static constexpr bool kTwoParts = false;
  static constexpr bool kStagesScales = false;  // they lie in a plane, and are copied too
  static constexpr int kSteps = 8;              // of 32 columns in a chunk; zero if that varies

  static constexpr uint32_t kOne = 0x3F803F80;
  static constexpr uint32_t kMinusZero = 0x80008000;
  // With this above it, a byte below 128 is the BF16 number 128 + byte.
  static constexpr uint32_t k128 = 0x43434343;

  static __device__ __forceinline__ uint32_t word(const uint8_t* at) {
    return *reinterpret_cast<const uint32_t*>(at);
  }

  // Four bytes that start `offset`, which is even and known when compiling, after an aligned place.
  static __device__ __forceinline__ uint32_t word(const uint8_t* at, int offset) {
    if (offset % 4 == 0) return word(at + offset);
    return permute_bytes(word(at + offset - 2), word(at + offset + 2), 0x5432);
  }

  static __device__ __forceinline__ uint16_t half_word(const uint8_t* at) {
    return *reinterpret_cast<const uint16_t*>(at);
  }

  // From 128 + q to q - 8.
  static __device__ __forceinline__ uint32_t centre_nibbles(uint32_t pair) {
    return fma_bf16(pair, kOne, 0xC308C308);
  }
};

template <Decoder kDecoder>
struct DecoderOf;

template <>
struct DecoderOf<Decoder::q4_0> : PlainDecoder {
  static constexpr bool kSplit = true;

  static __host__ __device__ Chunk chunk(const Stack&) { return {256, 144, 12}; }

  // `odd` is step % 2, which decides the block's alignment.
  static __device__ __forceinline__ Fragment decode(const Stack&, Row row, int step, int odd,
                                                    int t) {
    const uint8_t* blocks = row.codes + (step - odd) * 18;
    const uint32_t codes = word(blocks + 4 * t, odd * 18 + 2);
    const uint32_t low = codes & 0x0F0F0F0F;
    const uint32_t high = codes >> 4 & 0x0F0F0F0F;
    return {.pairs = {centre_nibbles(permute_bytes(low, k128, 0x4140)),
                      centre_nibbles(permute_bytes(low, k128, 0x4342)),
                      centre_nibbles(permute_bytes(high, k128, 0x4140)),
                      centre_nibbles(permute_bytes(high, k128, 0x4342))},
            .scale = widen_f16(half_word(blocks + odd * 18))};
  }
};

template <>
struct DecoderOf<Decoder::q8_0> : PlainDecoder {
  static constexpr int kSteps = 4;
  static constexpr bool kSplit = true;

  static __host__ __device__ Chunk chunk(const Stack&) { return {128, 136, 12}; }

  // 128 plus the low seven bits, less 128, or less 256 where the sign bit is set.
  static __device__ __forceinline__ uint32_t widen(uint32_t codes, uint32_t selector) {
    const uint32_t pair = permute_bytes(codes, k128, selector);
    return fma_bf16(pair & 0xFF80FF80, kOne | kMinusZero, pair & 0xFF7FFF7F);
  }

  static __device__ __forceinline__ Fragment decode(const Stack&, Row row, int step, int odd,
                                                    int t) {
    const uint8_t* blocks = row.codes + (step - odd) * 34;
    const uint32_t low = word(blocks + 4 * t, odd * 34 + 2);
    const uint32_t high = word(blocks + 4 * t, odd * 34 + 18);
    return {
        .pairs = {widen(low, 0x4140), widen(low, 0x4342), widen(high, 0x4140), widen(high, 0x4342)},
        .scale = widen_f16(half_word(blocks + odd * 34))};
  }
};

template <>
struct DecoderOf<Decoder::int4> : PlainDecoder {
  static constexpr bool kStagesScales = true;

  static __host__ __device__ Chunk chunk(const Stack&) { return {256, 128, 0}; }

  static __device__ __forceinline__ Fragment decode(const Stack&, Row row, int step, int, int t) {
    const uint32_t codes = word(row.codes + 16 * step + 4 * t);
    Fragment fragment;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t bytes = permute_bytes(codes, codes >> 4, 0x0400 + 0x0101 * i);
      fragment.pairs[i] = centre_nibbles((bytes & 0x000F000F) | 0x43004300);
    }
    fragment.scale = __uint_as_float(uint32_t{half_word(row.scales + 2 * step)} << 16);
    return fragment;
  }
};

template <>
struct DecoderOf<Decoder::fp8> : PlainDecoder {
  static constexpr int kSteps = 4;
  static constexpr bool kStagesScales = true;

  static __host__ __device__ Chunk chunk(const Stack&) { return {128, 128, 8}; }

  // An E4M3 number's bits, moved to a BF16's places, are 2^-120 of it.
  static __device__ __forceinline__ uint32_t widen(uint32_t codes, uint32_t selector) {
    return fma_bf16(permute_bytes(codes, 0, selector) << 4 & 0x87F087F0, 0x7B807B80, kMinusZero);
  }

  static __device__ __forceinline__ Fragment decode(const Stack&, Row row, int step, int, int t) {
    const uint2 codes = *reinterpret_cast<const uint2*>(row.codes + 32 * step + 8 * t);
    return {.pairs = {widen(codes.x, 0x9180), widen(codes.x, 0xB3A2), widen(codes.y, 0x9180),
                      widen(codes.y, 0xB3A2)},
            .scale = __uint_as_float(word(row.scales))};
  }
};

template <>
struct DecoderOf<Decoder::bf16> : PlainDecoder {
  static constexpr bool kScaled = false;
  static constexpr int kSteps = 2;

  static __host__ __device__ Chunk chunk(const Stack&) { return {64, 128, 0}; }

  static __device__ __forceinline__ Fragment decode(const Stack&, Row row, int step, int, int t) {
    const uint4 pairs = *reinterpret_cast<const uint4*>(row.codes + 64 * step + 16 * t);
    return {.pairs = {pairs.x, pairs.y, pairs.z, pairs.w}};
  }
};

// Any format of single numbers. Two BF16 parts keep 16 bits of each, so routers stay as they are.
template <>
struct DecoderOf<Decoder::elements> : PlainDecoder {
  static constexpr bool kScaled = false;
  static constexpr bool kTwoParts = true;
  static constexpr int kSteps = 2;

  static __host__ __device__ Chunk chunk(const Stack&) { return {64, 256, 15}; }

  // The row's scale is that of this column.
  static __device__ __forceinline__ float value(int type, Row row, int col) {
    if (type == Stack::kF32) return __uint_as_float(word(row.codes + 4 * col));
    if (type == Stack::kF16) return widen_f16(half_word(row.codes + 2 * col));
    if (type == Stack::kBF16) return __uint_as_float(half_word(row.codes + 2 * col) * 0x10000U);
    const uint32_t code = row.codes[col];
    return widen_f16((code & 128) << 8 | (code & 127) << 7) * 256 *
           __uint_as_float(word(row.scales));
  }

  static __device__ __forceinline__ Fragment decode(const Stack& w, Row row, int step, int, int t) {
    float values[8];
    const auto read = [&](int type) {
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] = value(type, row, 32 * step + 8 * t + i);
    };
    if (w.type == Stack::kF32) {
      read(Stack::kF32);
    } else if (w.type == Stack::kF16) {
      read(Stack::kF16);
    } else {
      read(w.type);
    }
    Fragment fragment;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t pair = fragment.pairs[i] = pack_bf16(values[2 * i], values[2 * i + 1]);
      fragment.rest[i] = pack_bf16(values[2 * i] - __uint_as_float(pair << 16),
                                   values[2 * i + 1] - __uint_as_float(pair & 0xFFFF0000));
    }
    return fragment;
  }
};

}  // namespace synod::cuda
