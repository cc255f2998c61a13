#pragma once

#include "quant/format.h"

namespace synod::quant {

// A matrix as files have it: packed, but that a whole row's scale lies at the head of the row.
inline Matrix stored_matrix(const Format& format, int64_t rows, int64_t cols, const std::byte* data,
                            const std::byte* scales = nullptr) {
  Matrix matrix = Matrix::packed(format, rows, cols, data, scales);
  if (format.head_bytes() == 0) return matrix;
  matrix.scales = data;
  if (data) matrix.data += format.head_bytes();
  matrix.scale_stride = matrix.stride += format.head_bytes();
  return matrix;
}

}  // namespace synod::quant
