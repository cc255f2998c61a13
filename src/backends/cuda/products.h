// Products of weights with activations, on the tensor cores.
#pragma once

#include "backends/cuda/queue.h"
#include "ops/operation.h"

namespace synod::cuda {

// Activations as products read them: BF16, in rows that start at multiples of 16 bytes. A product
// reads its columns rounded up to a multiple of kStagedStep, and all of those must be finite.
struct Staged {
  static constexpr int kStagedStep = 256;

  static constexpr int64_t stride_for(int64_t cols) {
    return (cols + kStagedStep - 1) / kStagedStep * kStagedStep;
  }

  Address address = 0;
  int64_t rows = 0;
  int64_t stride = 0;     // numbers from one row to the next
  int64_t head_step = 0;  // from one head's columns to the next one's; a multiple of 8
};

enum class Store : int32_t {
  f32,
  add_f32,
  bf16,
  f16,
  gate_bf16,  // times the silu of what is there
};

// Where the products of each head go.
struct HeadOutputs {
  Address address = 0;
  Store store = Store::f32;
  int64_t stride = 0;  // in numbers, as below
  int64_t head_step = 0;
};

// Rounds x into `out`, and pads it with zeros.
void stage(Queue& queue, const Staged& out, Tensor x);
// Rounds `cols` columns from every `head_step` of x into scratch memory.
Staged stage_heads(Queue& queue, Tensor x, int64_t heads, int64_t head_step, int64_t cols);

// For each h, out's head h = (matrix h of weight) · (x's head h). With a head_step of zero in x,
// all matrices read the same columns.
void multiply_heads(Queue& queue, const HeadOutputs& out, const Staged& x, const Weight& weight);

// out = w · x, for BF16 w [rows, cols] with no gaps that an earlier kernel may have written. `cols`
// is a multiple of 8.
void multiply_bf16(Queue& queue, const HeadOutputs& out, const Staged& x, Address w, int64_t rows,
                   int64_t cols);

// The exact values of all of a weight's matrices, one below the other.
void decode(Queue& queue, Tensor out, const Weight& weight);

void run(Queue& queue, const op::Embed& op);

// These take x as it was staged.
void run(Queue& queue, const op::Linear& op, const Staged& x);
void run(Queue& queue, const op::FeedForward& op, const Staged& x);
void run(Queue& queue, const op::Experts& op, const Staged& x);
void run(Queue& queue, const op::PlacedExperts& op, const Staged& x);

}  // namespace synod::cuda
