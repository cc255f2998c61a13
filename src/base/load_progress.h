#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>

namespace synod {

// Logs how far loading has come, every few seconds. A quick load logs nothing.
class LoadProgress {
 public:
  // `what` is as in "Loading the experts".
  LoadProgress(std::string what, uint64_t total) : what_(std::move(what)), total_(total) {}

  // From any thread.
  void add(uint64_t bytes);

 private:
  using Clock = std::chrono::steady_clock;

  std::string what_;
  uint64_t total_;
  std::mutex mutex_;
  uint64_t done_ = 0;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_report_ = start_;
};

}  // namespace synod
