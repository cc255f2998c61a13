#pragma once

#include <vector>

#include "formats/checkpoint.h"

namespace synod::gguf {

// Moves each tensor X.scale into the factors of X.weight, if that is of a format that has them.
void join_factors(std::vector<StoredTensor>& tensors);

}  // namespace synod::gguf
