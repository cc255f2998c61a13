// The kernels that need every format's decoder.

#include "backends/cuda/products/launch.cuh"
#include "backends/cuda/products/octets.cuh"

namespace synod::cuda {
namespace {

// out[r] = w[rows[r]], or w[r] where there is no list.
struct DecodeRows {
  static constexpr int kThreads = 128;

  Tensor out;
  Stack w;
  Indices rows;

  __device__ void operator()() const {
    const int index = rows.rows > 0 ? *row_of(rows, blockIdx.x) : static_cast<int>(blockIdx.x);
    const int col = 8 * static_cast<int>(blockIdx.y * kThreads + threadIdx.x);
    if (index < 0 || col >= w.cols) return;
    Row row = row_of(w, 0, index);
    float* to = row_of(out, blockIdx.x) + col;
    if (w.type < 0) {
      row.scales += (col >> w.scale_cols_log2) * w.scale_bytes;
      for (int i = 0; i < min(8, w.cols - col); ++i) {
        to[i] = DecoderOf<Decoder::elements>::value(w.type, row, col + i);
      }
    } else {
      float values[8];
      decode_octet(w.type, row, col, values);
      for (int i = 0; i < 8; ++i) to[i] = values[i];
    }
  }
};

void decode_rows(Queue& queue, Tensor out, const Stack& w, Indices rows) {
  queue.launch(DecodeRows{out, w, rows}, {out.rows, ceil_div(w.cols, 8 * DecodeRows::kThreads)});
}

}  // namespace

template void launch_product<Decoder::octets>(Queue&, const Product&, bool);

void run(Queue& queue, const op::Embed& op) {
  decode_rows(queue, op.out, loaded(op.table).each.front(), op.tokens);
}

void decode(Queue& queue, Tensor out, const Weight& weight) {
  int64_t first = 0;
  for (const Stack& run : loaded(weight).runs) {
    decode_rows(queue, out.row_range(first, run.rows), run, {});
    first += run.rows;
  }
}

}  // namespace synod::cuda
