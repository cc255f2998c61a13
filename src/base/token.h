#pragma once

#include <cstdint>

namespace synod {

// An index into a model's vocabulary.
using Token = int32_t;

}  // namespace synod
