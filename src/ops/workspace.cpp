#include "ops/workspace.h"

#include <algorithm>

#include "base/bits.h"

namespace synod {

Address Workspace::push(size_t bytes) {
  const size_t offset = top_;
  top_ += round_up(static_cast<int64_t>(bytes), 64);
  peak_ = std::max(peak_, top_);
  if (top_ <= capacity_ || bytes == 0) return base_ + offset;
  for (const Spill& spill : spills_) {
    if (spill.offset == offset && spill.bytes >= bytes) return spill.address;
  }
  spills_.push_back({offset, bytes, backend_.allocate(bytes)});
  return spills_.back().address;
}

void Workspace::reset() {
  top_ = 0;
  if (spills_.empty()) return;
  for (const Spill& spill : spills_) backend_.release(spill.address);
  spills_.clear();
  if (lent_) return;
  if (capacity_ > 0) backend_.release(base_);
  capacity_ = 0;
  // The margin covers page tables, which grow as a sequence does.
  const size_t wanted = peak_ + (1 << 20);
  base_ = backend_.allocate(wanted);
  capacity_ = wanted;
}

void Workspace::lend(Address base, size_t bytes) {
  SYNOD_CHECK(top_ == 0 && (lent_ || capacity_ == 0));
  lent_ = true;
  base_ = base;
  capacity_ = bytes;
}

}  // namespace synod
