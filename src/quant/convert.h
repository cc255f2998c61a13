// Matrices made from other matrices. Each result is packed, in memory that the caller provides.
#pragma once

#include "quant/format.h"

namespace synod::quant {

// A format that holds the transpose of a matrix in `format` exactly.
const Format& transposed_format(const Format& format);

// Writes the transpose of `from` to `out`, in transposed_format(*from.format).
void transpose(const Matrix& from, std::byte* out);

// Writes `from` to `out`, rounded into `format`, which has an encoder.
void convert(const Matrix& from, const Format& format, std::byte* out);

}  // namespace synod::quant
