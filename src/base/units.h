// Sizes as people read and write them.
#pragma once

#include <cstdint>
#include <string>

namespace synod {

// "595.2 GB", "271 MB", "12 kB": powers of ten.
std::string format_bytes(uint64_t bytes);

}  // namespace synod
