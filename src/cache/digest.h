#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace synod::cache {

// The first half of a SHA-256.
using Digest = std::array<uint8_t, 16>;

// Of the parts, end to end.
Digest digest_of(std::initializer_list<std::span<const std::byte>> parts);

std::string to_hex(const Digest& digest);
std::optional<Digest> from_hex(std::string_view text);

template <class Range>
std::span<const std::byte> bytes_of(const Range& values) {
  return std::as_bytes(std::span(values));
}

}  // namespace synod::cache
