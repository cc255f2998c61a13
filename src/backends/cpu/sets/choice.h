// Which instruction set to use.
#pragma once

#include <span>

#include "backends/cpu/kernels.h"

namespace synod::cpu {

// The first of `sets` that passes its check, from the one called `name` on, unless that is empty.
// Warns of each that fails. Throws an Error if there is no such name, or none passes.
const InstructionSet& choose(std::span<const InstructionSet> sets, std::string_view name);

// That choice among this processor's, by the name in SYNOD_CPU_KERNELS.
const InstructionSet& chosen_instruction_set();

}  // namespace synod::cpu
