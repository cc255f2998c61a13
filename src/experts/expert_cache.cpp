#include "experts/expert_cache.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <utility>

namespace synod {
namespace {

// In a window, for each layer. A copy starts in each wait for the device, so there is time for
// more.
constexpr size_t kMostSwaps = 4;
constexpr float kEmpty = -std::numeric_limits<float>::infinity();

}  // namespace

ExpertCache::ExpertCache(std::span<const size_t> expert_bytes, int experts, ExpertPolicy::Swap swap,
                         float swap_cost)
    : experts_(experts),
      swap_(swap),
      swap_cost_(swap_cost),
      popularity_(static_cast<int>(expert_bytes.size()), experts),
      places_(expert_bytes.size() * experts) {
  for (const size_t bytes : expert_bytes) {
    layers_.push_back({bytes});
    if (bytes > 0) sizes_.push_back(bytes);
  }
}

// Slots take the layers' sizes in turn, and serve every layer of their size.
int ExpertCache::add_region(Address start, size_t bytes, size_t most) {
  Region region = {.start = start, .first = static_cast<int>(slots_.size())};
  constexpr Address kAlignment = 256;
  Address end = (start + bytes) / kAlignment * kAlignment;
  while (slots_.size() < sizes_.size() * experts_) {
    const size_t size = sizes_[slots_.size() % sizes_.size()];
    if (size > most || end < start + size) break;
    end -= size;
    most -= size;
    slot_bytes_ += size;
    slots_.push_back({end, size});
    region.usable = ++region.count;
  }
  regions_.push_back(region);
  may_have_empty_ = true;
  return static_cast<int>(regions_.size()) - 1;
}

bool ExpertCache::withhold(int number, size_t bytes) {
  Region& region = regions_[number];
  const int before = region.usable;
  const auto slot = [&](int i) -> Slot& { return slots_[region.first + i]; };
  while (region.usable > 0 && slot(region.usable - 1).address < region.start + bytes) {
    empty(slot(--region.usable));
    slot(region.usable).withheld = true;
  }
  while (region.usable < region.count && slot(region.usable).address >= region.start + bytes) {
    slot(region.usable++).withheld = false;
  }
  may_have_empty_ |= region.usable > before;
  return region.usable < before;
}

bool ExpertCache::take_change(int layer) { return std::exchange(layers_[layer].changed, false); }

void ExpertCache::set_place(int key, Address place) {
  Layer& layer = layers_[key / experts_];
  layer.held += place != 0 ? 1 : -1;
  layer.changed = true;
  places_[key] = place;
}

void ExpertCache::empty(Slot& slot) {
  if (slot.key >= 0) set_place(std::exchange(slot.key, -1), 0);
}

void ExpertCache::arrived(size_t count) {
  for (; count > 0; --count, waiting_.pop_front()) {
    const Fill& fill = waiting_.front();
    slots_[fill.slot].key = fill.layer * experts_ + fill.expert;
    set_place(slots_[fill.slot].key, fill.place);
  }
}

void ExpertCache::cancel() {
  may_have_empty_ |= !waiting_.empty();
  waiting_.clear();
}

void ExpertCache::choose() {
  using Swap = ExpertPolicy::Swap;
  const bool news = popularity_.update();
  const bool swapping = swap_ == Swap::always || (swap_ == Swap::measured && news);
  if (!waiting_.empty() || !(swapping || may_have_empty_)) return;
  refilling_ = false;
  ++round_;
  for (auto size = sizes_.begin(); size != sizes_.end(); ++size) {
    if (std::find(sizes_.begin(), size, *size) == size) choose_for(*size, swapping);
  }
  may_have_empty_ = false;
}

void ExpertCache::choose_for(size_t bytes, bool swapping) {
  const bool always = swap_ == ExpertPolicy::Swap::always;
  const auto rank = [&](int key) {
    if (always) return static_cast<float>((key + 1) * 2654435761U * (2 * round_ + 1) >> 16);
    // With nothing known, the layers get equal shares.
    return popularity_.rank(key) - 1e-7F * static_cast<float>(key % experts_);
  };

  leavers_.clear();
  size_t empties = 0;
  for (int i = 0; i < std::ssize(slots_); ++i) {
    const Slot& slot = slots_[i];
    if (slot.bytes != bytes || slot.withheld) continue;
    leavers_.emplace_back(slot.key < 0 ? kEmpty : rank(slot.key), i);
    empties += slot.key < 0 ? 1 : 0;
  }
  if (leavers_.empty()) return;
  comers_.clear();
  size_t swaps = 0;
  for (int layer = 0; layer < std::ssize(layers_); ++layer) {
    if (layers_[layer].bytes != bytes) continue;
    swaps += swapping ? kMostSwaps : 0;
    for (int key = layer * experts_; key < (layer + 1) * experts_; ++key) {
      if (places_[key] == 0) comers_.emplace_back(rank(key), key);
    }
  }

  if (always) swaps = std::min(swaps, (leavers_.size() + 1) / 2);
  const auto count =
      static_cast<ptrdiff_t>(std::min({empties + swaps, leavers_.size(), comers_.size()}));
  std::ranges::partial_sort(leavers_, leavers_.begin() + count);
  std::ranges::partial_sort(comers_, comers_.begin() + count, std::greater());
  for (ptrdiff_t i = 0; i < count; ++i) {
    Slot& slot = slots_[leavers_[i].second];
    const int key = comers_[i].second;
    if (slot.key < 0) {
      refilling_ = true;
    } else if (!always && popularity_.worth(key) - popularity_.worth(slot.key) <= swap_cost_) {
      break;
    }
    empty(slot);
    waiting_.push_back({key / experts_, key % experts_, slot.address, leavers_[i].second});
  }
}

}  // namespace synod
