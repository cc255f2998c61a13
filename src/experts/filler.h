// Brings the experts that the cache chose to the device, and keeps the device's tables of them.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "experts/expert_cache.h"
#include "experts/link.h"

namespace synod {

// Copies start only while the host waits for the device, when the host's memory has nothing else
// to do, and no step waits for one: an expert counts as cached from the first step after it has
// arrived.
class CacheFiller {
 public:
  CacheFiller(Accelerator& device, Link& link, std::vector<const ExpertSource*> sources,
              ExpertCache cache);

  ExpertCache& cache() { return cache_; }
  // Between steps. On return nothing is being copied to those bytes.
  void withhold(int region, size_t bytes);
  // Fills all empty slots, and waits for that.
  void fill_now();

  // Takes in what has arrived, chooses what is to come, and uploads the tables that changed.
  void begin_step();
  // A layer's places for one of its shares.
  View<Address> table(int layer, size_t share) const;

  // Starts a little copying, if any is due, and returns its bytes. The device must have finished
  // all steps before this one.
  size_t pump();

 private:
  void collect();

  Accelerator& device_;
  Link& link_;
  std::vector<const ExpertSource*> sources_;
  ExpertCache cache_;
  std::unique_ptr<Event> sent_;
  size_t started_ = 0;  // of the cache's waiting fills, those wholly queued
  size_t ended_ = 0;    // and those known to have arrived
  size_t offset_ = 0;   // in the next one

  std::vector<size_t> table_starts_;
  std::vector<Address> tables_;
  Address device_tables_ = 0;
};

}  // namespace synod
