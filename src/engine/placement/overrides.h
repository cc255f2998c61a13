// llama.cpp's -ot, as far as it says where a layer's routed experts go.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/placement/placement.h"

namespace synod {

// For each layer, the home that the first matching PATTERN=BUFFER demands, if any. Patterns meet
// GGUF's names, whatever the checkpoint's are. One that matches no experts gets a note. Throws a
// UsageError for one that is malformed.
std::vector<std::optional<ExpertHome>> read_overrides(std::span<const std::string> overrides,
                                                      int layers, std::vector<std::string>& notes);

}  // namespace synod
