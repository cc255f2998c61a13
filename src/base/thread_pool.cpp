#include "base/thread_pool.h"

#include <system_error>

#include "base/error.h"

namespace synod {
namespace {

// Waits for up to about a millisecond. After the first microseconds it offers its core to others,
// so that more threads than cores cost little.
template <class Ready>
bool spin_until(const Ready& ready) {
  for (int spin = 0; spin < 4000; ++spin) {
    if (ready()) return true;
    if (spin >= 2000) std::this_thread::yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }
  return false;
}

}  // namespace

ThreadPool::ThreadPool(int threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([this, thread] { work(thread); });
    }
  } catch (const std::system_error& error) {
    stop();
    throw Error("Cannot start {} threads: {}. Ask for fewer with -t.", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++jobs_;
  jobs_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::dispatch(int64_t tasks, const void* closure, Call call) {
  if (tasks <= 1 || workers_.empty()) {
    for (int64_t task = 0; task < tasks; ++task) call(closure, task, 0);
    return;
  }
  tasks_ = tasks;
  closure_ = closure;
  call_ = call;
  unfinished_ = tasks;
  unclaimed_ = tasks;
  ++jobs_;
  jobs_.notify_all();
  take_tasks(0);
  while (!spin_until([this] { return unfinished_ == 0; })) {
    if (const int64_t left = unfinished_; left != 0) unfinished_.wait(left);
  }
}

void ThreadPool::take_tasks(int thread) {
  int64_t finished = 0;
  for (int64_t left = unclaimed_--; left > 0; left = unclaimed_--) {
    call_(closure_, tasks_ - left, thread);
    ++finished;
  }
  if (finished > 0 && (unfinished_ -= finished) == 0) unfinished_.notify_one();
}

void ThreadPool::work(int thread) {
  uint32_t seen = 0;
  while (true) {
    if (!spin_until([&] { return jobs_ != seen; })) jobs_.wait(seen);
    seen = jobs_;
    if (stopping_) return;
    take_tasks(thread);
  }
}

}  // namespace synod
