#pragma once

#include <vector>

#include "backends/cpu/encoder/kernels.h"
#include "base/memory.h"
#include "base/thread_pool.h"
#include "ops/operation.h"

namespace synod::cpu {

// The operations that only encoders use. An output's bits depend neither on the number of threads
// nor on the other runs of a packed batch.
class Encoder {
 public:
  Encoder(ThreadPool& pool, const InstructionSet& isa)
      : pool_(pool), isa_(isa), kernels_(encoder_kernels(isa)) {}

  void run(const op::Blend& op);
  void run(const op::LayerNorm& op);
  void run(const op::PackedAttention& op);

 private:
  // Consecutive rows of one run.
  struct Range {
    int64_t first;
    int count;
    int64_t run_rows;
    int64_t run_block;  // the first of the run's, among a head's packed blocks
  };

  void cut(Indices runs);

  ThreadPool& pool_;
  const InstructionSet& isa_;
  const EncoderKernels& kernels_;
  std::vector<Range> key_blocks_;
  std::vector<Range> query_groups_;
  PageMemory packed_;
  PageMemory scratch_;
};

}  // namespace synod::cpu
