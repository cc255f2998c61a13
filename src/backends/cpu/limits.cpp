#include "backends/cpu/limits.h"

#include <atomic>
#include <chrono>

#include "base/memory.h"

namespace synod::cpu {
namespace {

// `work(task)` returns how much it did.
template <class Work>
double best_rate(ThreadPool& pool, int64_t tasks, const Work& work) {
  using Clock = std::chrono::steady_clock;
  double best = 0;
  for (int attempt = 0; attempt < 8; ++attempt) {
    std::atomic<double> done = 0;
    const auto start = Clock::now();
    pool.run(tasks, [&](int64_t task, int) { done += work(task); });
    best = std::max(best, done / std::chrono::duration<double>(Clock::now() - start).count());
  }
  return best;
}

}  // namespace

DeviceLimits measure_limits(ThreadPool& pool, const InstructionSet& isa) {
  constexpr int64_t kPiece = 1'000'000;  // floats; no power of two, so that streams use other banks
  constexpr int64_t kRounds = 200'000;
  // Several times any last-level cache that this many cores have.
  const int64_t pieces = 48 + int64_t{8} * pool.size();
  PageMemory memory;
  float* data = memory.reserve<float>(pieces * kPiece);
  pool.run(pieces, [&](int64_t piece, int) { std::fill_n(data + piece * kPiece, kPiece, 1.0F); });

  const int64_t tasks = int64_t{32} * pool.size();
  DeviceLimits limits;
  limits.bytes_per_second = best_rate(pool, pieces, [&](int64_t piece) {
    return isa.vector.read_memory(data + piece * kPiece, kPiece);
  });
  limits.f32_multiply_adds_per_second =
      best_rate(pool, tasks, [&](int64_t) { return isa.vector.burn(kRounds); });
  if (isa.integer.burn) {
    limits.int8_multiply_adds_per_second =
        best_rate(pool, tasks, [&](int64_t) { return isa.integer.burn(kRounds); });
  }
  return limits;
}

}  // namespace synod::cpu
