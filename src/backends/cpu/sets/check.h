// Whether an instruction set's kernels give right products on this processor.
#pragma once

#include <optional>
#include <string>

#include "backends/cpu/kernels.h"

namespace synod::cpu {

// What sums of floats in another order may cost.
inline constexpr double kProductError = 1e-5;

// The relative L2 error of `w` times some inputs that need no rounding, against its exact decoder.
double product_error(const InstructionSet& isa, const quant::Matrix& w, int inputs);

// Tries each kind of kernel on a small matrix, and says which was wrong first.
std::optional<std::string> find_fault(const InstructionSet& isa);

}  // namespace synod::cpu
