#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>

namespace synod::grammar {

// Keeps the values that were used last, up to a number of bytes. Safe to share between threads.
template <class Value>
class RecentCache {
 public:
  using Shared = std::shared_ptr<const Value>;

  explicit RecentCache(size_t most_bytes) : most_bytes_(most_bytes) {}

  Shared find(std::string_view key) {
    const std::lock_guard lock(mutex_);
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  void add(const std::string& key, Shared value, size_t value_bytes) {
    constexpr size_t kOverhead = 256;
    const std::lock_guard lock(mutex_);
    if (index_.contains(key)) return;
    entries_.push_front({key, std::move(value), key.size() + value_bytes + kOverhead});
    index_[entries_.front().key] = entries_.begin();
    bytes_ += entries_.front().bytes;
    for (; bytes_ > most_bytes_; entries_.pop_back()) {
      bytes_ -= entries_.back().bytes;
      index_.erase(entries_.back().key);
    }
  }

 private:
  struct Entry {
    std::string key;
    Shared value;
    size_t bytes = 0;
  };

  const size_t most_bytes_;
  std::mutex mutex_;
  std::list<Entry> entries_;  // the latest first
  std::unordered_map<std::string_view, typename std::list<Entry>::iterator> index_;
  size_t bytes_ = 0;
};

}  // namespace synod::grammar
