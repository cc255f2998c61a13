// Rounding into integer formats, for `Format::encode`.
#pragma once

#include <cstddef>
#include <span>

namespace synod::quant {

void encode_q8_0(std::span<const float> values, std::byte* out);

}  // namespace synod::quant
