#include "experts/traffic.h"

#include <mutex>

namespace synod {
namespace {

std::mutex totals_mutex;
ExpertTraffic totals;

}  // namespace

double ExpertTraffic::hit_rate() const {
  return chosen() > 0 ? static_cast<double>(hits) / static_cast<double>(chosen()) : 0;
}

void ExpertTraffic::add(const ExpertTraffic& other, int times) {
  hits += times * other.hits;
  copied += times * other.copied;
  on_cpu += times * other.on_cpu;
  copied_bytes += times * other.copied_bytes;
  filled_bytes += times * other.filled_bytes;
  cpu_seconds += times * other.cpu_seconds;
  cpu_wait_seconds += times * other.cpu_wait_seconds;
  gpu_wait_seconds += times * other.gpu_wait_seconds;
}

ExpertTraffic expert_traffic() {
  const std::lock_guard lock(totals_mutex);
  return totals;
}

void count_expert_traffic(const ExpertTraffic& more) {
  const std::lock_guard lock(totals_mutex);
  totals.add(more);
}

}  // namespace synod
