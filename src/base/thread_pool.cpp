#include "base/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <limits>
#include <system_error>

#include "base/bits.h"
#include "base/error.h"

namespace synod {
namespace {

constexpr int kThreadsAQueue = 8;

// A set of processors as the kernel takes it, large enough for any machine that Linux runs on.
using Mask = std::array<unsigned long, 128>;
constexpr int kMaskBits = std::numeric_limits<unsigned long>::digits;

// A refusal leaves the thread where it is, which costs only speed.
void bind(pthread_t thread, const Seat& seat) {
  if (seat.empty()) return;
  Mask mask = {};
  for (const int cpu : seat) mask.at(cpu / kMaskBits) |= 1UL << cpu % kMaskBits;
  pthread_setaffinity_np(thread, sizeof(mask), reinterpret_cast<cpu_set_t*>(mask.data()));
}

// Waits for a millisecond or two, which covers a GPU's part of a layer. Every few dozen
// microseconds it offers its core to others, so that more threads than cores cost little.
template <class Ready>
bool spin_until(const Ready& ready) {
  for (int spin = 1; spin < 64 << 10; ++spin) {
    if (ready()) return true;
    if (spin % 1024 == 0) std::this_thread::yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }
  return false;
}

void await_zero(const std::atomic<int32_t>& count) {
  while (!spin_until([&] { return count == 0; })) {
    if (const int32_t left = count; left != 0) count.wait(left);
  }
}

int count_seats(const std::vector<Team>& teams) {
  size_t seats = 0;
  for (const Team& team : teams) seats += team.seats.size();
  return static_cast<int>(seats);
}

}  // namespace

ThreadPool::ThreadPool(ThreadPool& root, int threads)
    : root_(root), size_(threads), queues_(ceil_div(threads, kThreadsAQueue)) {}

ThreadPool::ThreadPool(int threads)
    : ThreadPool(std::vector<Team>{{.seats = std::vector<Seat>(std::max(threads, 1))}}) {}

ThreadPool::ThreadPool(std::vector<Team> teams) : ThreadPool(*this, count_seats(teams)) {
  teams_ = std::move(teams);
  callers_mask_.resize(Mask().size());
  for (size_t index = 0; teams_.size() > 1 && index < teams_.size(); ++index) {
    subpools_.emplace_back(new ThreadPool(*this, static_cast<int>(teams_[index].seats.size())));
  }
  try {
    for (int index = 0, thread = 0; index < std::ssize(teams_); ++index) {
      for (int member = 0; member < std::ssize(teams_[index].seats); ++member, ++thread) {
        if (thread == 0) continue;
        workers_.emplace_back([=, this] { work(thread, index, member); });
        bind(workers_.back().native_handle(), teams_[index].seats[member]);
      }
    }
  } catch (const std::system_error& error) {
    // The destructor runs, since the constructor that this one delegates to has ended.
    throw Error("Cannot start {} threads: {}. Ask for fewer with -t.", size_, error.what());
  }
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  ++bell_;
  bell_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

// The caller stays on the core that the system chose for it, and swaps seats with that core's
// thread. If it always took the same one, the serial work of all processes would meet there.
ThreadPool::Seated::Seated(ThreadPool& pool) : pool_(pool) {
  std::vector<Seat>& seats = pool.teams_[0].seats;
  if (seats[0].empty()) return;
  sched_getaffinity(0, sizeof(Mask), reinterpret_cast<cpu_set_t*>(pool.callers_mask_.data()));
  const auto here = std::ranges::find_if(
      seats, [cpu = sched_getcpu()](const Seat& seat) { return std::ranges::count(seat, cpu); });
  if (here != seats.begin() && here != seats.end()) {
    std::swap(*here, seats[0]);
    bind(pool.workers_[here - seats.begin() - 1].native_handle(), *here);
  }
  bind(pthread_self(), seats[0]);
}

ThreadPool::Seated::~Seated() {
  if (pool_.teams_[0].seats[0].empty()) return;
  sched_setaffinity(0, sizeof(Mask), reinterpret_cast<cpu_set_t*>(pool_.callers_mask_.data()));
}

void ThreadPool::ring() {
  ++root_.bell_;
  root_.bell_.notify_all();
}

int32_t ThreadPool::tasks_in(int queue) const {
  return static_cast<int32_t>(ceil_div(tasks_ - queue, std::ssize(queues_)));
}

void ThreadPool::dispatch(int64_t tasks, const void* closure, Call call) {
  if (tasks <= 1 || size_ == 1) {
    for (int64_t task = 0; task < tasks; ++task) call(closure, task, caller_);
    return;
  }
  SYNOD_CHECK(tasks <= std::numeric_limits<int32_t>::max());
  tasks_ = tasks;
  closure_ = closure;
  call_ = call;
  const auto used = static_cast<int>(std::min(tasks, std::ssize(queues_)));
  for (int q = 0; q < used; ++q) {
    queues_[q].unfinished.store(tasks_in(q), std::memory_order_relaxed);
    queues_[q].unclaimed.store(tasks_in(q), std::memory_order_release);
  }
  ring();
  take_tasks(caller_);
  for (int q = 0; q < used; ++q) await_zero(queues_[q].unfinished);
}

void ThreadPool::dispatch_teams(const void* closure, Call call) {
  if (subpools_.empty()) return call(closure, 0, 0);
  closure_ = closure;
  call_ = call;
  for (size_t index = 1; index < subpools_.size(); ++index) {
    subpools_[index]->lead_.unfinished.store(1, std::memory_order_relaxed);
    subpools_[index]->lead_.unclaimed.store(1, std::memory_order_release);
  }
  ring();
  call(closure, 0, 0);
  for (const auto& subpool : subpools_) await_zero(subpool->lead_.unfinished);
}

void ThreadPool::take_tasks(int thread) {
  const auto count = static_cast<int>(queues_.size());
  const int home = thread * count / size_;
  for (int turn = 0; turn < count; ++turn) {
    const int q = (home + turn) % count;
    Queue& queue = queues_[q];
    // A look leaves the cache line shared, and a claim does not.
    if (queue.unclaimed.load(std::memory_order_relaxed) <= 0) continue;
    int32_t finished = 0;
    for (int32_t left = queue.unclaimed--; left > 0; left = queue.unclaimed--) {
      call_(closure_, int64_t{tasks_in(q) - left} * count + q, thread);
      ++finished;
    }
    if (finished > 0 && (queue.unfinished -= finished) == 0) queue.unfinished.notify_one();
  }
}

void ThreadPool::work(int thread, int index, int member) {
  ThreadPool& own = team(index);
  uint32_t seen = 0;
  while (true) {
    if (!spin_until([&] { return bell_ != seen; })) bell_.wait(seen);
    seen = bell_;
    if (stopping_) return;
    take_tasks(thread);
    if (&own == this) continue;
    if (own.lead_.unclaimed > 0 && own.lead_.unclaimed.exchange(0) > 0) {
      own.caller_ = member;
      call_(closure_, index, thread);
      own.lead_.unfinished = 0;
      own.lead_.unfinished.notify_one();
    }
    own.take_tasks(member);
  }
}

}  // namespace synod
