#pragma once

#include <cstdint>
#include <string_view>

#include "quant/format.h"

namespace synod::gguf {

// What a type number in a GGUF file means.
struct Type {
  std::string_view name;  // empty for a number that no known program writes
  int block_weights = 0;  // zero where only the name is known
  int block_bytes = 0;
  const quant::Format* format = nullptr;  // null if Synod cannot decode it
};

Type find_type(uint32_t number);

}  // namespace synod::gguf
