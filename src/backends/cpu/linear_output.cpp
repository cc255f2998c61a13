#include "backends/cpu/linear_output.h"

#include <cmath>

#include "ops/host_backend.h"

namespace synod::cpu {

void write_linear_output(const InstructionSet& isa, const op::Linear& op, int64_t row, int64_t col,
                         float* sums, int64_t count) {
  if (!op.bias.empty()) isa.vector.add_scaled(sums, host::row(op.bias, 0) + col, 1, count);
  for (int64_t i = 0; op.activation != Activation::none && i < count; ++i) {
    const float x = sums[i];
    sums[i] = x / 2 *
              (1 + (op.activation == Activation::gelu
                        ? std::erf(x * 0.70710678F)
                        : std::tanh(0.79788456F * (x + 0.044715F * x * x * x))));
  }
  float* out = host::row(op.out, op.out_rows.empty() ? row : *host::row(op.out_rows, row)) + col;
  if (op.add) {
    isa.vector.add_scaled(out, sums, 1, count);
  } else {
    std::copy_n(sums, count, out);
  }
}

}  // namespace synod::cpu
