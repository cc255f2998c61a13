#include "experts/bays.h"

#include <algorithm>

#include "base/bits.h"

namespace synod {
namespace {

constexpr size_t kAlignment = ExpertLayout::kAlignment;

size_t aligned(size_t bytes) { return round_up(static_cast<int64_t>(bytes), kAlignment); }

}  // namespace

size_t Bays::bytes_for(int64_t count, size_t expert_bytes, size_t table_bytes) {
  return kCount * (aligned(table_bytes) + ceil_div(count, kCount) * expert_bytes);
}

Bays::Bays(Accelerator& device, Link& link, int experts, size_t table_bytes)
    : device_(device),
      link_(link),
      experts_(experts),
      table_bytes_(aligned(table_bytes)),
      tables_(device.allocate_shared(2 * table_bytes_ * experts)) {
  for (Bay& bay : bays_) bay = {device.make_event(), device.make_event()};
}

void Bays::set_memory(Address start, size_t bytes) {
  start_ = start;
  bay_bytes_ = bytes / kCount / kAlignment * kAlignment;
}

size_t Bays::capacity(const ExpertSource& source) const {
  SYNOD_CHECK(bay_bytes_ >= table_bytes_ + source.bytes);
  return (bay_bytes_ - table_bytes_) / source.bytes;
}

Bays::Wave Bays::load(const ExpertSource& source, std::span<const int32_t> experts) {
  const Wave wave = {next_bay_, start_ + next_bay_ * bay_bytes_};
  next_bay_ = (next_bay_ + 1) % kCount;
  const std::span table(reinterpret_cast<Address*>(tables_.host.data() + next_table_),
                        source.shares.size() * experts_);
  next_table_ = (next_table_ + table_bytes_) % tables_.host.size();
  std::ranges::fill(table, 0);

  TransferQueue& queue = link_.queue();
  queue.await(*bays_[wave.bay].used);
  Address place = wave.table + table_bytes_;
  for (const int32_t expert : experts) {
    link_.send(source, expert, place);
    for (size_t share = 0; share < source.shares.size(); ++share) {
      table[share * experts_ + expert] = place + source.shares[share].offset;
    }
    place += source.bytes;
  }
  queue.copy(wave.table, std::as_bytes(table));
  queue.signal(*bays_[wave.bay].loaded);
  return wave;
}

void Bays::run(const Wave& wave, const ExpertSource& source, Tensor out, Tensor x,
               const Routes& routes) {
  device_.await(*bays_[wave.bay].loaded);
  View<Address> places = {wave.table, experts_, 1, 1};
  for (const ExpertSource::Share& share : source.shares) {
    device_.enqueue(op::PlacedExperts{out, x, routes, &share.layout, places});
    places.address += experts_ * sizeof(Address);
  }
  device_.signal(*bays_[wave.bay].used);
}

}  // namespace synod
