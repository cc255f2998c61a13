#include "backends/cpu/linear_output.h"

#include "backends/cpu/encoder/kernels.h"
#include "ops/host_backend.h"

namespace synod::cpu {

void write_linear_output(const InstructionSet& isa, const op::Linear& op, int64_t row, int64_t col,
                         float* sums, int64_t count) {
  if (!op.bias.empty()) isa.vector.add_scaled(sums, host::row(op.bias, 0) + col, 1, count);
  if (op.activation == Activation::gelu) encoder_kernels(isa).gelu(sums, count);
  if (op.activation == Activation::gelu_tanh) encoder_kernels(isa).gelu_tanh(sums, count);
  float* out = host::row(op.out, op.out_rows.empty() ? row : *host::row(op.out_rows, row)) + col;
  if (op.add) {
    isa.vector.add_scaled(out, sums, 1, count);
  } else {
    std::copy_n(sums, count, out);
  }
}

}  // namespace synod::cpu
