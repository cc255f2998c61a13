#pragma once

#include "backends/cpu/encoder/kernels.h"
#include "base/memory.h"
#include "base/thread_pool.h"
#include "ops/operation.h"

namespace synod::cpu {

// A Linear of an encoder: hundreds of rows or more against one matrix of floats. The rows are first
// packed into strips, so that the inner loop reads one stream where the general product reads six.
// With so many rows that copy pays. The sums are formed in the same order either way.
class TallProduct {
 public:
  TallProduct(ThreadPool& pool, const InstructionSet& isa)
      : pool_(pool), isa_(isa), kernels_(encoder_kernels(isa)) {}

  bool suits(const op::Linear& op) const;
  void run(const op::Linear& op);

 private:
  void run_block(const op::Linear& op, const float* packed, int64_t first_strip, int64_t strips,
                 int64_t first_col, float* sums) const;

  ThreadPool& pool_;
  const InstructionSet& isa_;
  const EncoderKernels& kernels_;
  PageMemory packed_;
  PageMemory sums_;
};

}  // namespace synod::cpu
