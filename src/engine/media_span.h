#pragma once

#include <cstdint>
#include <memory>

#include "media/clip.h"

namespace synod {

// Positions of a sequence whose input rows come from the vision tower, and not from their tokens.
struct MediaSpan {
  int64_t first = 0;
  int64_t rows = 0;
  std::shared_ptr<const media::Clip> clip;

  int64_t end() const { return first + rows; }
};

}  // namespace synod
