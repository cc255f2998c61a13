// What passes between the host and its GPUs for the routed experts.
#pragma once

#include <cstdint>

namespace synod {

struct ExpertTraffic {
  // Each expert that a step's rows chose in a layer counts once, as one of these.
  uint64_t hits = 0;
  uint64_t copied = 0;
  uint64_t on_cpu = 0;

  uint64_t copied_bytes = 0;  // for the step at hand
  uint64_t filled_bytes = 0;  // into the cache
  double cpu_seconds = 0;     // running experts
  double cpu_wait_seconds = 0;
  double gpu_wait_seconds = 0;  // an upper bound

  uint64_t chosen() const { return hits + copied + on_cpu; }
  double hit_rate() const;
  void add(const ExpertTraffic& other, int times = 1);
};

// The sums for this process, over all models. Any thread may call these.
ExpertTraffic expert_traffic();
void count_expert_traffic(const ExpertTraffic& more);

}  // namespace synod
