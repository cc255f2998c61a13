#include "engine/placement/placement.h"

#include <algorithm>

#include "base/bits.h"

namespace synod {

StepMemory Placement::memory_for(int64_t rows, int64_t logit_rows, uint64_t input_bytes) const {
  const auto sample = step_memory.lower_bound(rows);
  SYNOD_CHECK(sample != step_memory.end());
  const auto padded = [](uint64_t bytes) {
    return round_up(static_cast<int64_t>(bytes), 16 << 10);
  };
  const uint64_t logits = std::min(round_up(logit_rows + 1, 32), sample->first) * logit_row_bytes;
  return {static_cast<uint64_t>(padded(sample->second.workspace + logits) + padded(input_bytes)),
          static_cast<uint64_t>(padded(sample->second.scratch))};
}

bool Placement::streams() const { return std::ranges::any_of(layers, &Layer::shares_experts); }

}  // namespace synod
