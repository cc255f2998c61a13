#include "experts/filler.h"

#include <algorithm>
#include <utility>

namespace synod {
namespace {

// What one call may start: into empty slots, and through the staging ring.
constexpr size_t kRefillBytes = 64 << 20;
constexpr size_t kStagedBytes = 1 << 20;

}  // namespace

CacheFiller::CacheFiller(Accelerator& device, Link& link, std::vector<const ExpertSource*> sources,
                         ExpertCache cache)
    : device_(device),
      link_(link),
      sources_(std::move(sources)),
      cache_(std::move(cache)),
      sent_(device.make_event()) {
  for (const ExpertSource* source : sources_) {
    table_starts_.push_back(tables_.size());
    tables_.resize(tables_.size() + source->shares.size() * cache_.places(0).size());
  }
  table_starts_.push_back(tables_.size());
  device_tables_ = device.allocate(tables_.size() * sizeof(Address));
}

void CacheFiller::withhold(int region, size_t bytes) {
  if (!cache_.withhold(region, bytes) || cache_.waiting().empty()) return;
  sent_->wait();
  cache_.cancel();
  started_ = ended_ = offset_ = 0;
}

void CacheFiller::fill_now() {
  device_.signal(*sent_);
  sent_->wait();
  cache_.choose();
  for (const ExpertCache::Fill& fill : cache_.waiting()) {
    link_.send(*sources_[fill.layer], fill.expert, fill.place);
  }
  link_.queue().signal(*sent_);
  sent_->wait();
  cache_.arrived(cache_.waiting().size());
}

void CacheFiller::collect() {
  if (ended_ < started_ && sent_->reached()) ended_ = started_;
}

void CacheFiller::begin_step() {
  collect();
  cache_.arrived(ended_);
  started_ -= std::exchange(ended_, 0);
  cache_.choose();

  size_t first = tables_.size();
  size_t last = 0;
  for (int layer = 0; layer < std::ssize(sources_); ++layer) {
    if (!cache_.take_change(layer)) continue;
    size_t at = table_starts_[layer];
    first = std::min(first, at);
    for (const ExpertSource::Share& share : sources_[layer]->shares) {
      for (const Address place : cache_.places(layer)) {
        tables_[at++] = place != 0 ? place + share.offset : 0;
      }
    }
    last = at;
  }
  if (first >= last) return;
  device_.upload(device_tables_ + first * sizeof(Address),
                 std::as_bytes(std::span(tables_).subspan(first, last - first)));
}

View<Address> CacheFiller::table(int layer, size_t share) const {
  const size_t experts = cache_.places(layer).size();
  return {device_tables_ + (table_starts_[layer] + share * experts) * sizeof(Address),
          static_cast<int64_t>(experts), 1, 1};
}

size_t CacheFiller::pump() {
  const auto& waiting = cache_.waiting();
  if (started_ == waiting.size()) return 0;
  collect();
  const bool pinned = sources_[waiting[started_].layer]->pinned;
  if (pinned ? ended_ < started_ : !link_.can_stage()) return 0;

  size_t sent = 0;
  do {
    const ExpertCache::Fill& fill = waiting[started_];
    const ExpertSource& source = *sources_[fill.layer];
    const size_t end =
        source.pinned ? source.bytes : std::min(source.bytes, offset_ + kStagedBytes);
    link_.send(source, fill.expert, fill.place, offset_, end);
    sent += end - offset_;
    offset_ = end % source.bytes;
    started_ += offset_ == 0 ? 1 : 0;
  } while (pinned && cache_.refilling() && sent < kRefillBytes && started_ < waiting.size() &&
           sources_[waiting[started_].layer]->pinned);
  link_.queue().signal(*sent_);
  return sent;
}

}  // namespace synod
