#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace synod {

// Threads that take tasks from one counter. They spin for a moment between jobs, because a decode
// step has hundreds of jobs microseconds apart, and sleep when none comes.
class ThreadPool {
 public:
  // The caller is one of the `threads`. Throws an Error if the system refuses that many.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int size() const { return static_cast<int>(workers_.size()) + 1; }

  // Calls body(task, thread) for each task in [0, tasks), starting them in order, and returns when
  // all have ended. `body` must not throw or use the pool. One caller at a time.
  template <class Body>
  void run(int64_t tasks, const Body& body) {
    dispatch(tasks, &body, [](const void* closure, int64_t task, int thread) {
      (*static_cast<const Body*>(closure))(task, thread);
    });
  }

 private:
  using Call = void (*)(const void* closure, int64_t task, int thread);

  void dispatch(int64_t tasks, const void* closure, Call call);
  void take_tasks(int thread);
  void work(int thread);
  void stop();

  // A thread reads the job only after it has claimed a task, and the job cannot end before that
  // task does. So nobody waits for a thread that is asleep or has lost its core.
  alignas(64) std::atomic<int64_t> unclaimed_ = 0;
  alignas(64) std::atomic<int64_t> unfinished_ = 0;
  alignas(64) int64_t tasks_ = 0;
  const void* closure_ = nullptr;
  Call call_ = nullptr;
  std::atomic<uint32_t> jobs_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace synod
