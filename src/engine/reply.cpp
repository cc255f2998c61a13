#include "engine/reply.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace synod {

ReplyUpdate ReplyStream::wait(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, patience, [this] { return news_ || pending_.stop; });
  news_ = false;
  return {std::exchange(pending_.tokens, {}), pending_.progress, pending_.stop, pending_.error};
}

void ReplyStream::cancel() {
  const std::lock_guard lock(mutex_);
  cancelled_ = true;
}

bool ReplyStream::cancelled() const {
  const std::lock_guard lock(mutex_);
  return cancelled_;
}

void ReplyStream::publish(ReplyUpdate update) {
  {
    const std::lock_guard lock(mutex_);
    std::ranges::move(update.tokens, std::back_inserter(pending_.tokens));
    update.tokens = std::move(pending_.tokens);
    pending_ = std::move(update);
    news_ = true;
  }
  changed_.notify_one();
}

}  // namespace synod
