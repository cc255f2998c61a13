// The kernels of each instruction set. Call these functions only where the processor has the set.
#pragma once

#include "backends/cpu/kernels.h"

namespace synod::cpu::sets {

IntegerKernels avx2();
IntegerKernels avx_vnni();
IntegerKernels avx512();
IntegerKernels neon();

TileKernels amx();
TileKernels i8mm();

}  // namespace synod::cpu::sets
