#pragma once

#include <span>

#include "backends/cpu/inputs.h"

namespace synod::cpu {

// The sums of one task: [inputs, weight rows], small enough to stay in the second-level cache.
struct alignas(kCacheLine) Sums {
  static constexpr int kMostInputs = 256;
  static constexpr int kCapacity = 32 << 10;
  // Ranges of weight rows are multiples of this, so that they make whole groups of activations.
  static constexpr int kRowStep = Int8Block::kGroup;

  static int64_t most_rows(int64_t inputs) { return kCapacity / inputs / kRowStep * kRowStep; }

  float* row(int64_t input) { return values + input * stride; }

  float values[kCapacity];
  int64_t stride = 0;
};

// sums.row(i) = w · (row rows[i] of inputs), on the calling thread, in the regime that suits the
// number of inputs: streamed, or a panel at a time. `next` is the matrix that this thread will
// multiply afterwards, if known, so that its start can be fetched early.
void multiply_block(const InstructionSet& isa, const quant::Matrix& w, const Inputs& inputs,
                    std::span<const int32_t> rows, Sums& sums, const quant::Matrix* next = nullptr);

}  // namespace synod::cpu
