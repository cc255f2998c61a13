// Device memory that experts pass through for one product.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "experts/link.h"

namespace synod {

// A ring of bays. Each takes a wave of experts and a table of their places, so that one wave is
// copied while the device multiplies an earlier one. Events order the two queues, and the host can
// queue all of a layer's waves at once.
class Bays {
 public:
  static constexpr int kCount = 4;

  struct Wave {
    int bay = 0;
    Address table = 0;  // for each share, a place for each expert
  };

  // The bytes that hold `count` experts, or a few more.
  static size_t bytes_for(int64_t count, size_t expert_bytes, size_t table_bytes);

  // A table has at most `table_bytes`.
  Bays(Accelerator& device, Link& link, int experts, size_t table_bytes);

  // Between steps. Every bay must have room for an expert.
  void set_memory(Address start, size_t bytes);
  // The experts in a wave.
  size_t capacity(const ExpertSource& source) const;
  // Makes the next wave take the first bay, so that a short step keeps its addresses.
  void rewind() { next_bay_ = 0; }

  // At most kCount waves may be loaded and not yet run. The device must have run all but those of
  // this layer and the one before.
  Wave load(const ExpertSource& source, std::span<const int32_t> experts);
  void run(const Wave& wave, const ExpertSource& source, Tensor out, Tensor x,
           const Routes& routes);

 private:
  struct Bay {
    std::unique_ptr<Event> loaded;
    std::unique_ptr<Event> used;
  };

  Accelerator& device_;
  Link& link_;
  int experts_;
  size_t table_bytes_;
  std::array<Bay, kCount> bays_;
  int next_bay_ = 0;
  Address start_ = 0;
  size_t bay_bytes_ = 0;
  // Tables take the link too, since an upload could be held up behind the experts.
  SharedMemory tables_;
  size_t next_table_ = 0;
};

}  // namespace synod
