#pragma once

#include <chrono>
#include <optional>
#include <span>

#include "engine/job.h"

namespace synod {

// Shares the engine between steps and the encoding of pictures, which can take minutes. While both
// have work, each gets about half of the time, and a step never waits for a picture.
class MediaTurns {
 public:
  explicit MediaTurns(Engine& engine)
      : encoder_(engine.media_encoder()), step_rows_(engine.plan().step_rows) {}

  // Comes before each step. rows[i] is how many jobs[i] could read; it is lowered for a job whose
  // pictures are still not ready afterwards. A failure ends only the jobs that were waiting.
  void take_turn(std::span<Job* const> jobs, std::span<int64_t> rows);

 private:
  using Clock = std::chrono::steady_clock;

  MediaEncoder* encoder_;
  int64_t step_rows_;
  std::optional<Clock::time_point> interrupted_;  // when the last turn ended, if it left work
};

}  // namespace synod
