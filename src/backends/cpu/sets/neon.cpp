// NEON with dot products: Armv8.2 and later, from Graviton 2 and Apple's M1 on.

#ifdef __aarch64__
#include <arm_neon.h>

#include "backends/cpu/integer/prelude.h"

// clang-format off
HWY_PUSH_ATTRIBUTES("arch=armv8.2-a+dotprod")
#include "backends/cpu/sets/neon-inl.h"
#include "backends/cpu/integer/inputs-inl.h"
#include "backends/cpu/integer/weights-inl.h"
#include "backends/cpu/integer/products-inl.h"
HWY_POP_ATTRIBUTES
// clang-format on

synod::cpu::IntegerKernels synod::cpu::sets::neon() { return kIntegerKernels; }
#endif
