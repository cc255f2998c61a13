#pragma once

#include <array>

#include "backends/cpu/kernels.h"
#include "base/memory.h"

namespace synod::cpu {

// Rows of activations, in each form that the matrices to be multiplied ask for.
class Inputs {
 public:
  explicit Inputs(const InstructionSet& isa) : isa_(isa) {}

  // Forgets the contents and the forms.
  void reset(int64_t rows, int64_t cols);
  // Adds the form in which `w` takes `count` inputs at a time.
  void prepare_for(const quant::Matrix& w, int count);

  // Sets columns [col, col + count) of a row. `col` is a multiple of Int8Block::kGroup. Threads may
  // set different parts at once.
  void set(int64_t row, int64_t col, int64_t count, const float* values) const;

  // Promises that nothing more is set before the next reset, so kernels may keep what they derive.
  void seal();
  uint64_t stamp() const { return stamp_; }

  const std::byte* row(InputKind kind, int64_t index) const {
    const Form& form = forms_[static_cast<int>(kind)];
    return form.memory.data() + index * form.stride;
  }

 private:
  struct Form {
    PageMemory memory;
    int64_t stride = 0;  // zero if nothing needs this form
  };

  const InstructionSet& isa_;
  int64_t rows_ = 0;
  int64_t cols_ = 0;
  uint64_t stamp_ = 0;
  std::array<Form, kInputKinds> forms_;
};

}  // namespace synod::cpu
