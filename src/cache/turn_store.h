#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "base/token.h"
#include "cache/folder.h"

namespace synod::cache {

// An assistant's turn, in the tokens that the cache's pages hold for it.
struct Turn {
  std::vector<Token> opening;  // the prompt's, from the end of the turn before
  std::vector<Token> reply;
};

// Turns by a digest of the tokens before them: the latest in memory, and all in the disk cache's
// folder. Safe to share between threads.
class TurnStore {
 public:
  // With an empty `folder` it has only memory.
  explicit TurnStore(const Path& folder);

  void add(const Digest& context, Turn turn);
  // The latest that `fits`, or null.
  std::shared_ptr<const Turn> find(const Digest& context,
                                   const std::function<bool(const Turn&)>& fits);

 private:
  struct Entry {
    Digest context;
    Digest key;
    std::shared_ptr<const Turn> turn;
  };

  void remember(const Entry& entry);
  void keep_on_disk(const Entry& entry) const;

  std::optional<Folder> folder_;
  std::mutex mutex_;
  std::list<Entry> entries_;  // the one that was used last is last
  std::multimap<Digest, std::list<Entry>::iterator> by_context_;
  int64_t tokens_ = 0;
};

}  // namespace synod::cache
