#pragma once

#include "backends/cpu/attention/kernels.h"
#include "base/memory.h"
#include "base/thread_pool.h"
#include "ops/operation.h"

namespace synod::cpu {

// Latent attention that makes each head's keys and values from the cached rows, a page at a time.
// In Kimi that costs 131,072 multiply-adds for each cached token and head, and then each query pays
// 320 for it where the absorbed form pays 1,088.
class ExpandedAttention {
 public:
  ExpandedAttention(ThreadPool& pool, AttentionKernel kernel) : pool_(pool), kernel_(kernel) {}

  // Both are for rows of one sequence, which the cache holds already.
  bool is_cheaper(const op::LatentAttention& op) const;
  void run(const op::LatentAttention& op);

 private:
  // Into how many ranges each head's rows are cut.
  int64_t slices(const op::LatentAttention& op) const;

  ThreadPool& pool_;
  AttentionKernel kernel_;
  PageMemory scratch_;
};

}  // namespace synod::cpu
