// Whether the kernels that are not products give right results on this processor.
#pragma once

#include <optional>
#include <string>

#include "backends/cpu/sets/attention_check.h"

namespace synod::cpu {

// What F32 arithmetic in another order may cost.
inline constexpr double kFloatError = 1e-5;

// Each tries every kernel on a little data, and says which was wrong first.
std::optional<std::string> find_fault(const VectorKernels& kernels);
std::optional<std::string> find_fault(const AttentionKernel& kernel);
std::optional<std::string> find_fault(const EncoderKernels& kernels);

// All three, for those that the set would use.
std::optional<std::string> find_float_fault(const InstructionSet& isa);

}  // namespace synod::cpu
