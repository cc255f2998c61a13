#include "engine/scheduler.h"

#include <algorithm>
#include <future>
#include <list>
#include <thread>

#include "cache/paged_cache.h"
#include "engine/job.h"
#include "engine/step_budget.h"

namespace synod {
namespace {

// How many later requests may start ahead of one that is waiting for pages.
constexpr int kMostOvertakes = 16;

struct Ticket {
  Ticket(ReplyRequest request, const Tokenizer& tokenizer, const Plan& plan)
      : job(std::move(request), tokenizer, plan) {}

  Job job;
  int64_t id = 0;  // counts up with arrival
  int overtaken = 0;
};

using Tickets = std::list<Ticket>;

bool older(const Ticket& a, const Ticket& b) { return a.id < b.id; }

// Moves one ticket between two lists that are in order of arrival.
void move_ticket(Tickets::iterator ticket, Tickets& from, Tickets& to) {
  Tickets one;
  one.splice(one.end(), from, ticket);
  to.merge(one, older);
}

}  // namespace

// The running replies' pages, counted as if none were shared, always fit in the pool. So evicting
// what finished replies left is enough to make room for any step.
class Scheduler::Loop {
 public:
  Loop(Engine& engine, const Tokenizer& tokenizer, const SchedulerOptions& options)
      : engine_(engine),
        tokenizer_(tokenizer),
        options_(options),
        pages_(PagedCache::pages_for(engine.plan().context)),
        pool_(engine),
        // A step that pages weights in takes about as long for few rows as for many.
        budget_(engine.plan().step_rows, options.most_running > 1 && engine.plan().weights_fit()),
        thread_([this] { run(); }) {}

  ~Loop() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    wake_.notify_one();
    thread_.join();
    for (Tickets* list : {&arrived_, &waiting_, &running_}) {
      for (Ticket& ticket : *list) {
        ticket.job.end(StopReason::cancelled);
        ticket.job.publish();
      }
    }
  }

  PendingReply submit(ReplyRequest request);

  SchedulerStatus status() const {
    const std::lock_guard lock(mutex_);
    SchedulerStatus now = published_;
    now.waiting += std::ssize(arrived_);
    return now;
  }

 private:
  void run();
  bool take_arrivals();
  void retire(Tickets& ended);
  void admit();
  void step();
  void publish(Tickets& ended);
  int64_t running_pages() const;

  Engine& engine_;
  const Tokenizer& tokenizer_;
  const SchedulerOptions options_;
  const int64_t pages_;

  // The loop's own.
  PrefixPool pool_;
  StepBudget budget_;
  Tickets waiting_;
  Tickets running_;
  SchedulerStatus status_;

  mutable std::mutex mutex_;
  std::condition_variable wake_;
  Tickets arrived_;
  int64_t next_id_ = 0;
  SchedulerStatus published_;
  bool stopping_ = false;

  std::thread thread_;
};

PendingReply Scheduler::Loop::submit(ReplyRequest request) {
  Tickets one;
  Ticket& ticket = one.emplace_back(std::move(request), tokenizer_, engine_.plan());
  PendingReply pending(ticket.job.stream());
  {
    const std::lock_guard lock(mutex_);
    const int64_t present =
        std::ssize(published_.running) + published_.waiting + std::ssize(arrived_);
    if (present >= int64_t{options_.most_running} + options_.most_waiting) {
      throw QueueFull("The queue is full: {} requests are running or waiting. Try again later.",
                      present);
    }
    ticket.id = next_id_++;
    arrived_.splice(arrived_.end(), one);
  }
  wake_.notify_one();
  return pending;
}

void Scheduler::Loop::run() {
  while (take_arrivals()) {
    Tickets ended;
    retire(ended);
    try {
      admit();
      publish(ended);
      step();
    } catch (const std::exception& error) {
      for (Ticket& ticket : running_) ticket.job.end(StopReason::failed, error.what());
    }
    retire(ended);
    publish(ended);
  }
}

// Sleeps while there is nothing to do. False when it is time to stop.
bool Scheduler::Loop::take_arrivals() {
  std::unique_lock lock(mutex_);
  wake_.wait(lock, [this] {
    return stopping_ || !arrived_.empty() || !waiting_.empty() || !running_.empty();
  });
  published_.waiting += std::ssize(arrived_);
  waiting_.splice(waiting_.end(), arrived_);
  return !stopping_;
}

void Scheduler::Loop::retire(Tickets& ended) {
  for (Tickets* list : {&running_, &waiting_}) {
    for (auto next = list->begin(); next != list->end();) {
      const auto ticket = next++;
      if (ticket->job.stream()->cancelled()) ticket->job.end(StopReason::cancelled);
      if (!ticket->job.ended()) continue;
      ticket->job.suspend(pool_);
      ended.splice(ended.end(), *list, ticket);
    }
  }
}

int64_t Scheduler::Loop::running_pages() const {
  int64_t pages = 0;
  for (const Ticket& ticket : running_) pages += ticket.job.pages();
  return pages;
}

void Scheduler::Loop::admit() {
  // Replies have grown past the pool: the newest step aside, so the oldest always gets on.
  while (running_pages() > pages_) {
    running_.back().job.suspend(pool_);
    move_ticket(std::prev(running_.end()), running_, waiting_);
    ++status_.preemptions;
  }

  for (auto next = waiting_.begin();
       next != waiting_.end() && std::ssize(running_) < options_.most_running;) {
    const auto ticket = next++;
    // A spare page for each, or it would have to step aside again at once.
    if (running_pages() + std::ssize(running_) + ticket->job.pages() > pages_) {
      if (ticket->overtaken >= kMostOvertakes) return;
      continue;
    }
    for (auto earlier = waiting_.begin(); earlier != ticket; ++earlier) ++earlier->overtaken;
    move_ticket(ticket, waiting_, running_);
    status_.totals.cached_tokens += ticket->job.start(pool_);
  }
}

void Scheduler::Loop::step() {
  if (running_.empty()) return;
  const auto start = std::chrono::steady_clock::now();
  std::vector<int64_t> unread;
  for (const Ticket& ticket : running_) unread.push_back(ticket.job.unread());
  const std::vector<int64_t> shares = budget_.share_out(unread);

  std::vector<Job*> jobs;
  std::vector<Job*> constrained;
  std::vector<StepPart> parts;
  int64_t rows = 0;
  int64_t new_pages = 0;
  for (auto share = shares.begin(); Ticket & ticket : running_) {
    const int64_t count = *share++;
    if (count == 0) continue;
    jobs.push_back(&ticket.job);
    parts.push_back(ticket.job.next_part(count));
    if (ticket.job.constrained() && parts.back().logit_rows > 0) constrained.push_back(&ticket.job);
    rows += count;
    new_pages += ticket.job.new_pages(count);
  }
  pool_.make_room(new_pages);

  std::future<void> masks;
  if (!constrained.empty()) {
    masks = std::async(std::launch::async, [&] {
      for (Job* job : constrained) job->prepare_constraint();
    });
  }
  const Logits logits = engine_.step(parts);
  if (masks.valid()) masks.wait();
  const double seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  budget_.record(rows, seconds);
  ++status_.steps;

  int64_t logit_row = 0;
  for (size_t i = 0; i < jobs.size(); ++i) {
    const StepPart& part = parts[i];
    const int64_t count = std::ssize(part.tokens);
    const double share = seconds * static_cast<double>(count) / static_cast<double>(rows);
    ReplyProgress& totals = status_.totals;
    (jobs[i]->decoding() ? totals.decode_steps : totals.prompt_tokens) += count;
    (jobs[i]->decoding() ? totals.decode_seconds : totals.prompt_seconds) += share;
    const int64_t before = jobs[i]->progress().reply_tokens;
    engine_.commit(part.sequence, count);
    jobs[i]->advance(part, part.logit_rows > 0 ? logits.row(logit_row++) : std::span<float>(),
                     seconds);
    totals.reply_tokens += jobs[i]->progress().reply_tokens - before;
  }
}

// The status first, so that a client that has its reply finds it counted there.
void Scheduler::Loop::publish(Tickets& ended) {
  status_.running.clear();
  for (const Ticket& ticket : running_) {
    status_.running.push_back({ticket.id, ticket.job.prompt_size(), ticket.job.progress()});
  }
  status_.waiting = std::ssize(waiting_);
  status_.cache_tokens = (pages_ - engine_.free_pages()) * kPageRows;
  {
    const std::lock_guard lock(mutex_);
    published_ = status_;
  }
  for (Tickets* list : {&running_, &ended}) {
    for (Ticket& ticket : *list) ticket.job.publish();
  }
  ended.clear();
}

Scheduler::Scheduler(Engine& engine, const Tokenizer& tokenizer, const SchedulerOptions& options)
    : loop_(std::make_unique<Loop>(engine, tokenizer, options)) {}

Scheduler::~Scheduler() = default;

PendingReply Scheduler::submit(ReplyRequest request) { return loop_->submit(std::move(request)); }

SchedulerStatus Scheduler::status() const { return loop_->status(); }

}  // namespace synod
