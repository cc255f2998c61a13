#pragma once

#include <memory>
#include <vector>

#include "base/error.h"
#include "engine/engine.h"
#include "engine/reply.h"

namespace synod {

class Tokenizer;

// A prompt that is longer than the context.
class ContextOverflow : public Error {
 public:
  ContextOverflow(int64_t prompt, int64_t limit)
      : Error("The prompt has {} tokens, but the context holds {}. Raise it with -c.", prompt,
              limit),
        prompt_tokens(prompt),
        context(limit) {}

  int64_t prompt_tokens;
  int64_t context;
};

class QueueFull : public Error {
 public:
  using Error::Error;
};

struct SchedulerOptions {
  int most_running = 16;  // replies that share steps
  int most_waiting = 256;
};

struct SchedulerStatus {
  struct Running {
    int64_t id = 0;
    int64_t prompt_size = 0;
    ReplyProgress progress;
  };

  std::vector<Running> running;
  int64_t waiting = 0;
  int64_t cache_tokens = 0;  // in pages that are in use, by finished conversations too

  // Since the start.
  ReplyProgress totals;  // its seconds are the engine's, shared out by rows
  int64_t steps = 0;
  int64_t preemptions = 0;
};

// Continuous batching: one thread runs the engine for all replies, over one pool of pages. Safe to
// share between threads.
class Scheduler {
 public:
  // Both must outlive it, and nothing else may step the engine meanwhile.
  Scheduler(Engine& engine, const Tokenizer& tokenizer, const SchedulerOptions& options = {});
  // Ends every reply as cancelled, after the step that is running.
  ~Scheduler();

  // Throws ContextOverflow, QueueFull, or an Error for an empty prompt or a token or bias outside
  // the vocabulary. A reply that reaches the end of the context stops there.
  PendingReply submit(ReplyRequest request);
  SchedulerStatus status() const;

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace synod
