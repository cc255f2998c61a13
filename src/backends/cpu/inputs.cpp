#include "backends/cpu/inputs.h"

namespace synod::cpu {

void Inputs::reset(int64_t rows, int64_t cols) {
  rows_ = rows;
  cols_ = cols;
  for (Form& form : forms_) form.stride = 0;
}

void Inputs::prepare_for(const quant::Matrix& w) {
  const InputKind kind = isa_.kernels_for(w).input;
  Form& form = forms_[static_cast<int>(kind)];
  const int64_t bytes = kind == InputKind::f32
                            ? cols_ * sizeof(float)
                            : ceil_div(cols_, Int8Block::kValues) * sizeof(Int8Block);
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
    } else {
      isa_.quantize(kind, values, col, count, reinterpret_cast<Int8Block*>(to));
    }
  }
}

}  // namespace synod::cpu
