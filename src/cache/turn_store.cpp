#include "cache/turn_store.h"

#include <algorithm>

#include "cache/record.h"

namespace synod::cache {
namespace {

constexpr std::string_view kOpening = "OPEN";
constexpr std::string_view kReply = "RPLY";
constexpr int64_t kMostTokensInMemory = 8 << 20;
constexpr int64_t kTokensForAnEntry = 64;
// Of the turns in one place, as when a prompt is sampled over and over, a lookup tries the latest:
// so many in memory, and as many again on disk.
constexpr size_t kMostRivals = 32;

Digest key_of(const Turn& turn) {
  const std::array<uint64_t, 1> opening = {turn.opening.size()};
  return digest_of({bytes_of(opening), bytes_of(turn.opening), bytes_of(turn.reply)});
}

int64_t size_of(const Turn& turn) {
  return kTokensForAnEntry + std::ssize(turn.opening) + std::ssize(turn.reply);
}

void keep_latest(std::vector<Path>& paths) {
  if (paths.size() <= kMostRivals) return;
  std::multimap<std::filesystem::file_time_type, Path, std::greater<>> by_use;
  for (Path& path : paths) {
    std::error_code gone;
    const auto time = std::filesystem::last_write_time(path, gone);
    by_use.emplace(time, std::move(path));
  }
  paths.resize(kMostRivals);
  for (auto next = by_use.begin(); Path & path : paths) path = std::move(next++->second);
}

}  // namespace

TurnStore::TurnStore(const Path& folder) {
  if (!folder.empty()) folder_.emplace(folder);
}

void TurnStore::remember(const Entry& entry) {
  const std::lock_guard lock(mutex_);
  const auto forget = [&](const Digest& context, const Digest& key) {
    for (auto [known, end] = by_context_.equal_range(context); known != end; ++known) {
      if (known->second->key != key) continue;
      tokens_ -= size_of(*known->second->turn);
      entries_.erase(known->second);
      by_context_.erase(known);
      return;
    }
  };
  forget(entry.context, entry.key);
  by_context_.emplace(entry.context, entries_.insert(entries_.end(), entry));
  tokens_ += size_of(*entry.turn);
  if (by_context_.count(entry.context) > kMostRivals) {
    forget(entry.context, by_context_.lower_bound(entry.context)->second->key);
  }
  while (tokens_ > kMostTokensInMemory) forget(entries_.front().context, entries_.front().key);
}

void TurnStore::keep_on_disk(const Entry& entry) const {
  if (!folder_) return;
  const Path path = folder_->turn_file(entry.context, entry.key);
  if (touch(path)) return;
  folder_->write(path, [&turn = *entry.turn](File& file) {
    write_record(file, {{kOpening, bytes_of(turn.opening)}, {kReply, bytes_of(turn.reply)}});
  });
}

void TurnStore::add(const Digest& context, Turn turn) {
  const Digest key = key_of(turn);
  const Entry entry = {context, key, std::make_shared<const Turn>(std::move(turn))};
  remember(entry);
  keep_on_disk(entry);
}

std::shared_ptr<const Turn> TurnStore::find(const Digest& context,
                                            const std::function<bool(const Turn&)>& fits) {
  std::vector<Entry> known;
  {
    const std::lock_guard lock(mutex_);
    for (auto [entry, end] = by_context_.equal_range(context); entry != end; ++entry) {
      known.push_back(*entry->second);
    }
  }
  for (auto entry = known.rbegin(); entry != known.rend(); ++entry) {
    if (!fits(*entry->turn)) continue;
    remember(*entry);
    keep_on_disk(*entry);
    return entry->turn;
  }

  if (!folder_) return nullptr;
  std::vector<Path> paths = folder_->turns_after(context);
  for (const Entry& tried : known) std::erase(paths, folder_->turn_file(context, tried.key));
  keep_latest(paths);
  for (const Path& path : paths) {
    const auto turn = std::make_shared<Turn>();
    const bool whole = folder_->read(path, [&](const File& file) {
      const RecordReader reader(file, 0, {kOpening, kReply});
      reader.read(kOpening, turn->opening);
      reader.read(kReply, turn->reply);
    });
    if (!whole || !fits(*turn)) continue;
    remember({context, key_of(*turn), turn});
    touch(path);
    return turn;
  }
  return nullptr;
}

}  // namespace synod::cache
