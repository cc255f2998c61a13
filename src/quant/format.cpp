#include "quant/format.h"

#include "base/bits.h"
#include "base/error.h"

namespace synod::quant {

Matrix Matrix::packed(const Format& format, int64_t rows, int64_t cols, const std::byte* data,
                      const std::byte* scales) {
  SYNOD_CHECK(cols % format.block_weights == 0);
  return {.format = &format,
          .rows = rows,
          .cols = cols,
          .data = data,
          .stride = format.row_bytes(cols),
          .scales = scales,
          .scale_stride = ceil_div(cols, format.scale_cols) * format.scale_bytes};
}

Matrix Matrix::row_range(int64_t first, int64_t count) const {
  SYNOD_CHECK(first >= 0 && count >= 0 && first + count <= rows);
  Matrix part = *this;
  part.rows = count;
  if (data) part.data = row(first);
  if (scales) part.scales = row_scales(first);
  part.scale_phase = (first + scale_phase) % format->scale_rows;
  return part;
}

Matrix Matrix::col_range(int64_t first, int64_t count) const {
  SYNOD_CHECK(first >= 0 && count >= 0 && first + count <= cols);
  SYNOD_CHECK(first % format->col_step() == 0);
  SYNOD_CHECK(count % format->block_weights == 0);
  Matrix part = *this;
  part.cols = count;
  if (data) part.data += format->row_bytes(first);
  if (scales) part.scales += first / format->scale_cols * format->scale_bytes;
  return part;
}

int64_t Matrix::bytes() const {
  const int64_t tiles = ceil_div(rows, format->scale_rows) * ceil_div(cols, format->scale_cols);
  return rows * format->row_bytes(cols) + tiles * format->scale_bytes;
}

}  // namespace synod::quant
