#pragma once

#include <list>
#include <span>
#include <vector>

#include "engine/engine.h"

namespace synod {

// The engine's sequences with the tokens that they hold. Those of finished replies stay until
// their pages are needed, so that a conversation's next turn is read from where the last ended.
class PrefixPool {
 public:
  struct Entry {
    SequenceId sequence = 0;
    std::vector<Token> tokens;  // the committed ones
    bool leased = false;
    int64_t last_use = 0;
    int64_t handed_on = 0;  // leading tokens that a later entry took over
    std::vector<MediaSpan> media;
  };

  explicit PrefixPool(Engine& engine) : engine_(engine) {}
  ~PrefixPool();

  // An entry that holds as much of the start of `tokens` as any does. Others keep what they have.
  Entry& lease(std::span<const Token> tokens, std::span<const MediaSpan> media = {});
  void give_back(Entry& entry);

  // Frees pages from the ends of the idle entries that were used longest ago, until `pages` are
  // free or there is no more to take.
  void make_room(int64_t pages);

 private:
  struct Match {
    Entry* entry = nullptr;
    int64_t length = 0;
  };

  Match longest_match(std::span<const Token> tokens, std::span<const MediaSpan> media);
  void drop(const Entry& entry);
  // The idle entry with the lowest `worth`, or null.
  template <class Worth>
  Entry* least(const Worth& worth);

  Engine& engine_;
  std::list<Entry> entries_;
  int64_t clock_ = 0;
};

}  // namespace synod
