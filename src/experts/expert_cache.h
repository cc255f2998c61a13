// Which experts a device's spare memory holds. It only keeps the books, and copies nothing.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "experts/policy.h"
#include "experts/popularity.h"
#include "ops/tensor.h"

namespace synod {

class ExpertCache {
 public:
  struct Fill {
    int layer = 0;
    int expert = 0;
    Address place = 0;
    int slot = 0;
  };

  // `expert_bytes` is the size of an expert in each layer, or zero where none may be cached. An
  // expert replaces another if it is expected to be used `swap_cost` times more.
  ExpertCache(std::span<const size_t> expert_bytes, int experts, ExpertPolicy::Swap swap,
              float swap_cost);

  // Cuts slots from the end of a region, `most` bytes of them at most. Returns its number.
  int add_region(Address start, size_t bytes, size_t most);
  // Leaves the first `bytes` of a region to others, in place of what it left before. True if that
  // takes a slot. The caller must then let copies that are under way end, and `cancel` them.
  bool withhold(int number, size_t bytes);

  size_t slot_bytes() const { return slot_bytes_; }
  int held(int layer) const { return layers_[layer].held; }
  // Where each of a layer's experts lies, or zero.
  std::span<const Address> places(int layer) const {
    return std::span(places_).subspan(static_cast<size_t>(layer) * experts_, experts_);
  }
  // Whether they changed since this was last asked.
  bool take_change(int layer);

  Popularity& popularity() { return popularity_; }

  // Between steps: chooses what to put in empty slots and what to replace, unless earlier choices
  // are still waiting. Experts that are to give way leave `places` at once.
  void choose();
  // The copies to make, in order.
  const std::deque<Fill>& waiting() const { return waiting_; }
  // Whether they are for empty slots.
  bool refilling() const { return refilling_; }
  // Between steps: the first `count` have arrived.
  void arrived(size_t count);
  void cancel();

 private:
  struct Slot {
    Address address = 0;
    size_t bytes = 0;
    int key = -1;  // of its expert
    bool withheld = false;
  };
  struct Region {
    Address start = 0;
    int first = 0;  // its slots, from the highest address down
    int usable = 0;
    int count = 0;
  };
  struct Layer {
    size_t bytes = 0;
    int held = 0;
    bool changed = true;
  };

  void set_place(int key, Address place);
  void empty(Slot& slot);
  void choose_for(size_t bytes, bool swapping);

  int experts_;
  ExpertPolicy::Swap swap_;
  float swap_cost_;
  Popularity popularity_;
  std::vector<Layer> layers_;
  std::vector<size_t> sizes_;  // for each layer that may be cached
  std::vector<Address> places_;
  std::vector<Slot> slots_;
  std::vector<Region> regions_;
  size_t slot_bytes_ = 0;
  std::deque<Fill> waiting_;
  bool may_have_empty_ = false;
  bool refilling_ = false;
  uint32_t round_ = 0;

  // Kept for their capacity: a rank, and a key or a slot.
  std::vector<std::pair<float, int>> comers_;
  std::vector<std::pair<float, int>> leavers_;
};

}  // namespace synod
