#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>

namespace synod::hub {

// A download's progress on standard error: a bar on a terminal, otherwise a line now and then.
// Threads may share it.
class Progress {
 public:
  explicit Progress(uint64_t total);
  ~Progress();

  void received(uint64_t bytes);
  // Bytes that were on disk already, or (negative) that had to be thrown away.
  void adjust(int64_t bytes);

 private:
  using Clock = std::chrono::steady_clock;

  void show(Clock::time_point now) const;

  const uint64_t total_;
  const bool terminal_;
  const Clock::time_point start_ = Clock::now();
  std::mutex mutex_;
  Clock::time_point shown_ = start_;
  uint64_t done_ = 0;
  uint64_t received_ = 0;
};

}  // namespace synod::hub
