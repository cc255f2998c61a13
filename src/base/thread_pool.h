#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>
#include <vector>

#include "base/seating.h"

namespace synod {

// Threads that take tasks as they come free. They spin for a moment between jobs, because a decode
// step has hundreds of jobs microseconds apart, and sleep when none comes.
class ThreadPool {
 public:
  // The caller is one of the threads, and has the first seat. Throws an Error if the system refuses
  // that many.
  explicit ThreadPool(std::vector<Team> teams);
  // One team, which runs anywhere.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int size() const { return size_; }

  // Calls body(task, thread) for each task in [0, tasks), starting them roughly in order, and
  // returns when all have ended. `body` must not throw or use the pool. One caller at a time.
  template <class Body>
  void run(int64_t tasks, const Body& body) {
    dispatch(tasks, &body, call_of<Body>);
  }

  const std::vector<Team>& teams() const { return teams_; }
  // One team's threads, as a pool of their own. Work may be given to it only in `run_on_teams`.
  ThreadPool& team(int index) { return subpools_.empty() ? *this : *subpools_[index]; }

  // Calls body(team) for all teams at once, each on one of its own threads, and returns when all
  // have ended. `body` must not throw, and may use only that team's pool.
  template <class Body>
  void run_on_teams(const Body& body) {
    const auto lead = [&](int64_t index, int) { body(static_cast<int>(index)); };
    dispatch_teams(&lead, call_of<decltype(lead)>);
  }

  // Holds the calling thread to the first seat while it lives. Threads started meanwhile would
  // inherit that.
  class Seated {
   public:
    explicit Seated(ThreadPool& pool);
    ~Seated();
    Seated(const Seated&) = delete;
    Seated& operator=(const Seated&) = delete;

   private:
    ThreadPool& pool_;
  };

 private:
  using Call = void (*)(const void* closure, int64_t task, int thread);
  // Apart by two cache lines, since processors fetch them in pairs.
  static constexpr int kApart = 128;

  // Of n queues, queue q has tasks q, q + n and so on. A few neighbouring threads share each, and
  // turn to the others when it is empty: one counter would take every thread's claims in turn.
  struct Queue {
    alignas(kApart) std::atomic<int32_t> unclaimed = 0;
    alignas(kApart) std::atomic<int32_t> unfinished = 0;
  };

  template <class Body>
  static void call_of(const void* closure, int64_t task, int thread) {
    (*static_cast<const Body*>(closure))(task, thread);
  }

  ThreadPool(ThreadPool& root, int threads);

  void dispatch(int64_t tasks, const void* closure, Call call);
  void dispatch_teams(const void* closure, Call call);
  void ring();
  int32_t tasks_in(int queue) const;
  void take_tasks(int thread);
  void work(int thread, int index, int member);

  ThreadPool& root_;  // itself, unless it is a team's
  int size_;
  std::vector<Queue> queues_;
  std::vector<Team> teams_;
  std::vector<std::unique_ptr<ThreadPool>> subpools_;
  std::vector<std::thread> workers_;

  // A thread reads the job only after it has claimed a task, and the job cannot end before that
  // task does. So nobody waits for a thread that is asleep or has lost its core.
  alignas(kApart) int64_t tasks_ = 0;
  const void* closure_ = nullptr;
  Call call_ = nullptr;
  std::atomic<uint32_t> bell_ = 0;
  std::atomic<bool> stopping_ = false;

  // A team's part in `run_on_teams`: the first of its threads to come becomes its caller.
  alignas(kApart) Queue lead_;
  int caller_ = 0;
  std::vector<unsigned long> callers_mask_;  // what `Seated` restores
};

}  // namespace synod
