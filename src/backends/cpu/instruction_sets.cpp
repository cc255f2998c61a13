// Compiles the floating-point kernels once for each instruction set, and lists the sets.

// Only these have been tested, or have fixed-size vectors like one that has.
#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_SSE4 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
#define HWY_TARGET_INCLUDE "backends/cpu/instruction_sets.cpp"

#include <cmath>
#include <limits>

#include "backends/cpu/avx2/avx2.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/parts.h"
#include "backends/cpu/sets/sets.h"
#include "ops/tensor.h"
#include "quant/half.h"

// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
#include "backends/cpu/simd/vector-inl.h"
#include "backends/cpu/simd/tile-inl.h"
// clang-format on

namespace synod::cpu::HWY_NAMESPACE {

VectorKernels vector_kernels() {
  return {.dot = dot,
          .multiply = multiply,
          .add_scaled = add_scaled,
          .gate = gate,
          .to_half = to_half,
          .multiply_panel = multiply_panel,
          .read_memory = read_memory,
          .burn = burn};
}

}  // namespace synod::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace synod::cpu {

const std::vector<InstructionSet>& instruction_sets() {
  static const std::vector<InstructionSet> sets = [] {
    [[maybe_unused]] const int64_t supported = hwy::SupportedTargets();
    std::vector<InstructionSet> found;
#if HWY_TARGETS & HWY_AVX2
    if (supported & HWY_AVX2) {
      found.push_back({"AVX2", N_AVX2::vector_kernels(), avx2::matrix_kernels, sets::avx2(),
                       nullptr, avx2::quantize});
    }
#endif
#if HWY_TARGETS & HWY_SSE4
    if (supported & HWY_SSE4) found.push_back({"SSE4", N_SSE4::vector_kernels(), portable_kernels});
#endif
#if HWY_TARGETS & HWY_NEON
    if (supported & HWY_NEON) found.push_back({"NEON", N_NEON::vector_kernels(), portable_kernels});
#endif
    found.push_back({"baseline", HWY_STATIC_DISPATCH(vector_kernels)(), portable_kernels});
    return found;
  }();
  return sets;
}

}  // namespace synod::cpu
#endif
