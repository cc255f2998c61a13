#include "engine/prefix_pool.h"

#include <algorithm>

#include "cache/paged_cache.h"

namespace synod {
namespace {

// Bounds the time of a lookup, and the memory that many short conversations come to hold.
constexpr int64_t kMostIdle = 64;

int64_t common_length(const PrefixPool::Entry& entry, std::span<const Token> tokens,
                      std::span<const MediaSpan> media) {
  int64_t length = std::ranges::mismatch(entry.tokens, tokens).in2 - tokens.begin();
  const auto [held, wanted] =
      std::ranges::mismatch(entry.media, media, [](const MediaSpan& a, const MediaSpan& b) {
        return a.first == b.first && a.rows == b.rows && a.clip->digest == b.clip->digest;
      });
  if (held != entry.media.end()) length = std::min(length, held->first);
  if (wanted != media.end()) length = std::min(length, wanted->first);
  return length;
}

}  // namespace

PrefixPool::~PrefixPool() {
  for (const Entry& entry : entries_) engine_.close_sequence(entry.sequence);
}

template <class Worth>
PrefixPool::Entry* PrefixPool::least(const Worth& worth) {
  Entry* found = nullptr;
  for (Entry& entry : entries_) {
    if (!entry.leased && (!found || worth(entry) < worth(*found))) found = &entry;
  }
  return found;
}

void PrefixPool::drop(const Entry& entry) {
  engine_.close_sequence(entry.sequence);
  entries_.erase(
      std::ranges::find_if(entries_, [&](const Entry& other) { return &other == &entry; }));
}

PrefixPool::Match PrefixPool::longest_match(std::span<const Token> tokens,
                                            std::span<const MediaSpan> media) {
  Match best;
  for (Entry& entry : entries_) {
    const int64_t length = common_length(entry, tokens, media);
    if (length > best.length) best = {&entry, length};
  }
  return best;
}

PrefixPool::Entry& PrefixPool::lease(std::span<const Token> tokens,
                                     std::span<const MediaSpan> media) {
  Match match = longest_match(tokens, media);
  if (match.entry && !match.entry->leased && match.length == std::ssize(match.entry->tokens)) {
    match.entry->leased = true;
    match.entry->media.assign(media.begin(), media.end());
    return *match.entry;
  }
  if (match.length > kPageRows && engine_.free_pages() == 0) {
    // A fork copies the page that it ends in, which should not cost the entry that it comes from.
    match.entry->last_use = ++clock_;
    make_room(1);
    match = longest_match(tokens, media);
  }

  const SequenceId sequence =
      match.entry ? engine_.fork(match.entry->sequence, match.length) : engine_.open_sequence();
  if (match.entry) match.entry->handed_on = std::max(match.entry->handed_on, match.length);
  const auto held = tokens.first(engine_.length(sequence));
  return entries_.emplace_back(
      Entry{sequence, {held.begin(), held.end()}, true, 0, 0, {media.begin(), media.end()}});
}

void PrefixPool::give_back(Entry& entry) {
  engine_.commit(entry.sequence, 0);
  entry.leased = false;
  entry.last_use = ++clock_;

  // Of two idle entries where one starts with all of the other, the shorter adds nothing.
  for (auto next = entries_.begin(); next != entries_.end();) {
    Entry& other = *next++;
    if (other.leased || &other == &entry) continue;
    const int64_t common = common_length(other, entry.tokens, entry.media);
    if (common == std::ssize(other.tokens)) {
      drop(other);
    } else if (common == std::ssize(entry.tokens)) {
      if (common > 0) other.last_use = clock_;
      return drop(entry);
    }
  }

  // By size as well as age, so that a run of short side requests does not push out a long
  // conversation.
  if (std::ranges::count(entries_, false, &Entry::leased) <= kMostIdle) return;
  drop(*least([this](const Entry& idle) {
    const int64_t own = std::max<int64_t>(1, std::ssize(idle.tokens) - idle.handed_on);
    return static_cast<double>(own) / static_cast<double>(clock_ - idle.last_use + 1);
  }));
}

void PrefixPool::make_room(int64_t pages) {
  while (engine_.free_pages() < pages) {
    Entry* oldest = least([](const Entry& idle) { return idle.last_use; });
    if (!oldest) return;
    const int64_t kept =
        PagedCache::pages_for(std::ssize(oldest->tokens)) - (pages - engine_.free_pages());
    if (kept <= 0) {
      drop(*oldest);
    } else {
      engine_.truncate(oldest->sequence, kept * kPageRows);
      oldest->tokens.resize(kept * kPageRows);
    }
  }
}

}  // namespace synod
