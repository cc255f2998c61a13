// Seeded matrices in any format, for tests and for measuring a machine.
#pragma once

#include "quant/format.h"

namespace synod::quant {

// The memory that `random_matrix` fills.
int64_t random_matrix_bytes(const Format& format, int64_t rows, int64_t cols);

// A matrix in `memory`, laid out as in a file. It uses every code of the format, and its weights
// have a mean near 0 and a deviation near 1 / sqrt(cols).
Matrix random_matrix(const Format& format, int64_t rows, int64_t cols, uint64_t seed,
                     std::byte* memory);

}  // namespace synod::quant
