#include "backends/cpu/inputs.h"

#include <atomic>

namespace synod::cpu {
namespace {

bool in_lanes(InputKind kind) {
  return kind >= InputKind::lanes && kind <= InputKind::lanes_for_bytes;
}

}  // namespace

void Inputs::reset(int64_t rows, int64_t cols) {
  rows_ = rows;
  cols_ = cols;
  stamp_ = 0;
  for (Form& form : forms_) form.stride = 0;
}

void Inputs::seal() {
  static std::atomic<uint64_t> last = 0;
  stamp_ = ++last;
}

void Inputs::prepare_for(const quant::Matrix& w, int count) {
  const InputKind kind = isa_.kernels_for(w, count).input;
  Form& form = forms_[static_cast<int>(kind)];
  if (form.stride != 0) return;
  int64_t bytes = cols_ * sizeof(float);
  if (in_lanes(kind)) {
    bytes = round_up(cols_ / Int8Block::kGroup, isa_.integer.lanes) * IntegerKernels::kLaneBytes;
  } else if (kind != InputKind::f32) {
    bytes = ceil_div(cols_, Int8Block::kValues) * sizeof(Int8Block);
  }
  // An odd number of cache lines, so that rows do not compete for the same cache sets.
  form.stride = (ceil_div(bytes, kCacheLine) | 1) * kCacheLine;
  form.memory.reserve<std::byte>(rows_ * form.stride);
}

void Inputs::set(int64_t row, int64_t col, int64_t count, const float* values) const {
  for (int index = 0; index < kInputKinds; ++index) {
    const Form& form = forms_[index];
    if (form.stride == 0) continue;
    std::byte* to = form.memory.data() + row * form.stride;
    if (const auto kind = static_cast<InputKind>(index); kind == InputKind::f32) {
      std::copy_n(values, count, reinterpret_cast<float*>(to) + col);
    } else if (in_lanes(kind)) {
      isa_.integer.round(kind, values, col, count, to);
      if (col + count < cols_) continue;
      // Kernels read whole vectors.
      static constexpr float kZeros[Codes::kMostCols] = {};
      const int64_t padded = round_up(cols_, int64_t{isa_.integer.lanes} * Int8Block::kGroup);
      isa_.integer.round(kind, kZeros, cols_, padded - cols_, to);
    } else {
      isa_.quantize(kind, values, col, count, reinterpret_cast<Int8Block*>(to));
    }
  }
}

}  // namespace synod::cpu
