// How each integer format reaches the 8-bit kernels.
#pragma once

#include "backends/cpu/kernels.h"

namespace synod::cpu {

// Through the format's octets, on any processor. Null for floats, and for Q4_0, Q8_0 and INT4,
// which the kernels read as they are stored.
const CodeFormat* portable_codes(const quant::Format& format);

namespace avx2 {
// The same, several times as fast.
const CodeFormat* codes_of(const quant::Format& format);
}  // namespace avx2

}  // namespace synod::cpu
