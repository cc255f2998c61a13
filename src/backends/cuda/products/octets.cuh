// Every integer format, through the decoder that the CPU uses too.
#pragma once

#include "backends/cuda/products/decoders.cuh"
#include "quant/octet_formats.h"

namespace synod::cuda {

template <class... F>
__device__ __forceinline__ quant::Octet octet_of(quant::FormatList<F...>, int type, Row row,
                                                 int col) {
  quant::Octet octet = {};
  int index = 0;
  (void)((type == index++ && (octet = F::octet(row.codes, row.scales, col), true)) || ...);
  return octet;
}

// The eight weights from `col` on.
__device__ __forceinline__ void decode_octet(int type, Row row, int col, float (&values)[8]) {
  const quant::Octet octet = octet_of(quant::OctetFormats{}, type, row, col);
  const float scale = octet.scale * row.factor;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    // A byte in the last place of 2^23 is a quicker way to a float than the conversion is.
    const uint32_t bits =
        permute_bytes(octet.codes[i / 4] ^ 0x80808080, 0x4B000000, 0x7440 + i % 4);
    values[i] = (__uint_as_float(bits) - (0x1p23F + 128)) * scale + octet.offset;
  }
}

template <>
struct DecoderOf<Decoder::octets> : PlainDecoder {
  static constexpr bool kScaled = false;
  static constexpr int kSteps = 0;

  static __host__ __device__ Chunk chunk(const Stack& w) {
    const int bytes = 256 / w.block_weights * w.block_bytes;
    return bytes > 224 ? Chunk{128, bytes / 2, 15} : Chunk{256, bytes, 15};
  }

  static __device__ __forceinline__ Fragment decode(const Stack& w, Row row, int step, int, int t) {
    float values[8];
    decode_octet(w.type, row, 32 * step + 8 * t, values);
    return {.pairs = {pack_bf16(values[0], values[1]), pack_bf16(values[2], values[3]),
                      pack_bf16(values[4], values[5]), pack_bf16(values[6], values[7])}};
  }
};

}  // namespace synod::cuda
